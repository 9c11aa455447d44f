// Finds the project's Python, and what it lacks.

const { execFile } = require("node:child_process");
const { existsSync } = require("node:fs");
const path = require("node:path");
const { promisify } = require("node:util");
const vscode = require("vscode");

const IS_WINDOWS = process.platform === "win32";
const PYTHON_IN_VENV = IS_WINDOWS ? "Scripts/python.exe" : "bin/python";
const FIRST_MISSING = `
import sys
if sys.version_info < (3, 11):
    print("python")
else:
    from importlib.util import find_spec
    print(next((name for name in ("shapecontracts", "shapecontracts.server", "pygls") if not find_spec(name)), ""))
`;
const FROM_A_CLONE = 'In a clone of shapecontracts, and with that Python, run: pip install ".[server]"';
const REMEDIES = new Map([
  ["python", "is older than Python 3.11. Select a newer one."],
  ["shapecontracts", `has no shapecontracts. ${FROM_A_CLONE}`],
  ["shapecontracts.server", `has a shapecontracts that is older than 0.2. ${FROM_A_CLONE}`],
  ["pygls", "has no pygls, which the server needs. With that Python, run: pip install pygls"],
]);

/** What Microsoft's Python extension knows, if it is installed. */
async function pythonEnvironments() {
  const api = await vscode.extensions.getExtension("ms-python.python")?.activate();
  return api?.environments;
}

async function findPython(folder) {
  const configured = vscode.workspace.getConfiguration("shapecontracts", folder).get("python");
  if (configured) {
    const isACommand = path.basename(configured) === configured;
    return isACommand ? configured : path.resolve(folder?.fsPath ?? "", configured);
  }
  const environments = await pythonEnvironments();
  const selected = await environments?.resolveEnvironment(environments.getActiveEnvironmentPath(folder));
  const inProject = folder ? [".venv", "venv"].map((name) => path.join(folder.fsPath, name, PYTHON_IN_VENV)) : [];
  const onThePath = IS_WINDOWS ? "python" : "python3";
  return selected?.executable.uri?.fsPath ?? inProject.find(existsSync) ?? onThePath;
}

/** Without PYTHONSAFEPATH, a file of the project could stand in for a module, and would be run. */
function processOptions(folder) {
  return { cwd: folder?.fsPath, env: { ...process.env, PYTHONSAFEPATH: "1" } };
}

/** Why this Python can't run the server, and what to do. Undefined if it can. */
async function obstacle(python, folder) {
  try {
    const { stdout } = await promisify(execFile)(python, ["-c", FIRST_MISSING], processOptions(folder));
    const remedy = REMEDIES.get(stdout.trim().split("\n").at(-1));
    return remedy && `${python} ${remedy}`;
  } catch (error) {
    const reason = error.stderr?.trim().split("\n").at(-1) || error.code;
    return `${python} could not be run (${reason}). Select another, or set shapecontracts.python.`;
  }
}

module.exports = { findPython, obstacle, processOptions, pythonEnvironments };
