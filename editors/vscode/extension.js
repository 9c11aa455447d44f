// Starts `shapecontracts server` for the first folder of the workspace, and again when its Python changes.

const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");
const { findPython, obstacle, processOptions, pythonEnvironments } = require("./environment");

const DOCUMENTS = ["file", "untitled", "vscode-notebook-cell"].map((scheme) => ({ language: "python", scheme }));
const TRY_AGAIN = "Try again";

let client;
let outputChannel;
let unsaidWarning;
let lastStart = Promise.resolve();

async function start() {
  await stop();
  const folder = vscode.workspace.workspaceFolders?.[0]?.uri;
  const python = await findPython(folder);
  unsaidWarning = await obstacle(python, folder);
  outputChannel.appendLine(unsaidWarning ?? `Starting the server with ${python}`);
  if (unsaidWarning) {
    vscode.workspace.textDocuments.forEach(warnIfItMatters);
    return;
  }
  const server = { command: python, args: ["-m", "shapecontracts", "server"], options: processOptions(folder) };
  client = new LanguageClient("shapecontracts", server, { documentSelector: DOCUMENTS, outputChannel });
  await client.start();
}

async function stop() {
  const running = client;
  client = undefined;
  if (running?.needsStop()) {
    await running.stop();
  }
}

/** One at a time, as a change of environment may come in the middle of a start. */
function restart() {
  lastStart = lastStart.then(start).catch((error) => outputChannel.appendLine(String(error)));
  return lastStart;
}

/** A project that doesn't use torch isn't asked to install anything. */
async function warnIfItMatters(document) {
  if (!unsaidWarning || document.languageId !== "python" || !/\btorch\b/.test(document.getText())) {
    return;
  }
  const message = `Shapes are not shown: ${unsaidWarning}`;
  unsaidWarning = undefined;
  if ((await vscode.window.showWarningMessage(message, TRY_AGAIN)) === TRY_AGAIN) {
    await restart();
  }
}

async function activate(context) {
  outputChannel = vscode.window.createOutputChannel("shapecontracts", { log: true });
  context.subscriptions.push(
    outputChannel,
    vscode.commands.registerCommand("shapecontracts.restart", restart),
    vscode.workspace.onDidChangeConfiguration((event) => event.affectsConfiguration("shapecontracts") && restart()),
    vscode.workspace.onDidOpenTextDocument(warnIfItMatters),
    vscode.workspace.onDidSaveTextDocument(warnIfItMatters),
  );
  await restart();
  const environments = await pythonEnvironments();
  environments?.onDidChangeActiveEnvironmentPath(restart, undefined, context.subscriptions);
}

module.exports = { activate, deactivate: stop };
