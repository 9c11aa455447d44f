"""Correct programs. Watching one must not change its results, its random state or its warnings.

Each takes no arguments, gives the same results whenever the seeds are the same, and leaves nothing behind. The results
are dense tensors, numbers and strings, in lists and dicts.
"""

import asyncio
import contextlib
import copy
import gc
import io
import logging
import pickle
import random
import tempfile
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune, rnn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint, checkpoint_sequential
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, get_worker_info

PROGRAMS = []
STEPS = 12  # enough for a watcher to see that a step only repeats


def program(function):
    PROGRAMS.append(function)
    return function


def mlp():
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, 3))


class Net(nn.Module):
    def __init__(self, body=None):
        super().__init__()
        self.stem = nn.Linear(6, 8)
        self.body = nn.Linear(8, 8) if body is None else body
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        x = self.stem(x).relu()
        return self.head(x + self.body(x))


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def batches(steps=STEPS):
    for _ in range(steps):
        yield torch.randn(4, 6), torch.randint(3, (4,))


def train(model, optimizer=None, data=None, after_step=lambda: None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.05)
    losses = []
    for x, y in batches() if data is None else data:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        after_step()
        losses.append(loss.item())
    return {"losses": losses, "state": dict(model.state_dict())}


@torch.no_grad()
def infer(model):
    return [model(x) for x, _ in batches()]


@contextlib.contextmanager
def repeated_warnings():
    """Some of torch's warnings come once in a process, which would set a program's first run apart."""
    before = torch.is_warn_always_enabled()
    torch.set_warn_always(True)
    try:
        yield
    finally:
        torch.set_warn_always(before)


# Optimizers


@program
def sgd_with_scheduler():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, nesterov=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=STEPS + 1)
    return [train(model, optimizer, after_step=scheduler.step), scheduler.get_last_lr()]


@program
def foreach_adam():
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters(), foreach=True, amsgrad=True)
    return [train(model, optimizer), optimizer.state_dict()["state"]]


@program
def fused_adamw():
    model = mlp()
    return train(model, torch.optim.AdamW(model.parameters(), fused=True))


@program
def lbfgs_closure():
    model, losses = Net(), []
    x, y = next(batches())
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y, label_smoothing=0.1)
        loss.backward()
        losses.append(loss.item())
        return loss

    for _ in range(8):
        optimizer.step(closure)
    return losses


@program
def accumulation_and_clipping():
    model, norms = mlp(), []
    optimizer = torch.optim.RMSprop(model.parameters())
    for step, (x, y) in enumerate(batches(15), 1):
        (F.cross_entropy(model(x), y) / 5).backward()
        if step % 5 == 0:
            norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.5))
            nn.utils.clip_grad_value_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
    return [norms, dict(model.state_dict())]


@program
def weight_averages():
    from torch.optim import swa_utils

    model = Net(nn.BatchNorm1d(8))
    swa = swa_utils.AveragedModel(model)
    ema = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.9))
    train(model, after_step=lambda: (swa.update_parameters(model), ema.update_parameters(model)))
    swa_utils.update_bn(batches(), swa)
    return [infer(swa.eval()), infer(ema.eval())]


@program
def sparse_embedding_gradients():
    model = nn.EmbeddingBag(20, 3, sparse=True)
    data = [(torch.randint(20, (4, 5)), y) for _, y in batches()]
    return train(model, torch.optim.SparseAdam(model.parameters()), data)


# Whole loops


@program
def training_then_validation():
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Dropout2d(), nn.Flatten(), nn.Linear(64, 3))
    loader = DataLoader(TensorDataset(torch.randn(38, 1, 6, 6), torch.randint(3, (38,))), 4, shuffle=True)
    results = []
    for _ in range(2):
        results.append(train(model.train(), data=loader)["losses"])
        with torch.inference_mode():
            results.append([(model.eval()(x).argmax(1) == y).float().mean() for x, y in loader])
    return results


@program
def adversarial_steps_with_gradient_penalty():
    generator, critic = nn.Linear(2, 6), nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 1))
    optimizers = [torch.optim.Adam(part.parameters()) for part in (generator, critic)]
    losses = []
    for step, (real, _) in enumerate(batches(15)):
        fake, critics_turn = generator(torch.randn(4, 2)), step % 3 != 2
        loss = -critic(fake).mean()
        if critics_turn:
            mixed = torch.lerp(real, fake, torch.rand(4, 1))
            (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
            loss = -loss - critic(real).mean() + (slope.norm(dim=1) - 1).square().mean()
        optimizer = optimizers[1] if critics_turn else optimizers[0]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@program
def packed_sequences_of_random_lengths():
    embedding, lstm, states = nn.Embedding(11, 4, max_norm=1.0), nn.LSTM(4, 5, 2, dropout=0.2), []
    for _ in range(STEPS):
        rows = [torch.from_numpy(np.random.randint(11, size=random.randint(2, 7))) for _ in range(3)]
        output, (state, _) = lstm(rnn.pack_sequence([embedding(row) for row in rows], enforce_sorted=False))
        rnn.pad_packed_sequence(output)[0].sum().backward()
        states.append(state.detach())
    return [states, embedding.weight.grad]


@program
def sampled_policy():
    policy, actions = Net(), []
    for x, _ in batches():
        choices = torch.distributions.Categorical(logits=policy(x))
        actions.append(choices.sample())
        (-choices.log_prob(actions[-1]) * torch.distributions.Normal(1, 0.1).sample((4,))).mean().backward()
    return [actions, policy.head.weight.grad]


@program
def unusual_ids_and_targets():
    embedding, results = nn.Embedding(5, 3, padding_idx=-1), []
    for _ in range(STEPS):
        scores = embedding(torch.randint(5, (4,), dtype=torch.int32))
        results += [
            F.cross_entropy(scores, torch.tensor([0, -100, 2, 1])),
            F.cross_entropy(scores, torch.tensor([0, 255, 2, 1]), ignore_index=255),
            F.cross_entropy(scores, torch.rand(4, 3).softmax(1)),
            F.nll_loss(scores[0].log_softmax(0), torch.tensor(2)),
            embedding(torch.empty(0, 2, dtype=torch.long)),
            scores[torch.tensor([-1, -4])],
        ]
    return results


@program
def deliberate_broadcasts():
    scorer, results = nn.Linear(6, 1), []
    for x, y in batches():
        scores = scorer(x).squeeze(1)
        results += [
            (x[:, None] - x[None]).square().sum(2).mean(),
            F.relu(1 - (scores[:, None] - scores))[y[:, None] >= y].mean(),
            (y.unsqueeze(1) == y).float().mean(),
            (x - x.mean(1, keepdim=True)) / x.std(0),
            F.cross_entropy(x @ x.T, torch.arange(4)),
        ]
    return results


# Hooks and autograd


@program
def module_hooks():
    model, seen = Net(), []
    model.stem.register_forward_pre_hook(lambda module, args: (args[0] * 2,))
    model.body.register_forward_hook(lambda module, args, kwargs, output: output.tanh(), with_kwargs=True)
    model.head.register_full_backward_hook(lambda module, inputs, outputs: seen.append(outputs[0].clone()))
    model.register_forward_hook(lambda module, args, output: seen.append(list(output.shape)), always_call=True)
    return [train(model), seen]


@program
def tensor_hooks():
    model, seen = Net(), []
    model.head.weight.register_hook(lambda grad: grad.clamp(-0.1, 0.1))
    model.stem.bias.register_post_accumulate_grad_hook(lambda bias: seen.append(bias.grad.norm()))
    return [train(model), seen]


@program
def global_hooks():
    hooks, seen = nn.modules.module, []
    with (
        hooks.register_module_forward_pre_hook(lambda module, args: seen.append(type(module).__name__)),
        hooks.register_module_forward_hook(lambda module, args, output: output * 0.9),
    ):
        return [train(Net()), seen]


@program
def saved_tensor_hooks():
    shapes = []

    def pack(tensor):
        shapes.append(list(tensor.shape))
        return tensor.detach().clone()

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        return [train(Net()), shapes]


class NoisyRound(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return torch.from_numpy(np.round(x.detach().numpy()))

    @staticmethod
    def backward(ctx, grad):
        return grad * (ctx.saved_tensors[0].abs() < 1) + 0.01 * torch.randn_like(grad)


@program
def custom_autograd_function():
    return train(Net(Apply(NoisyRound.apply)))


@program
def checkpointing():
    block = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.GELU(), nn.Linear(8, 8))
    bodies = [
        lambda x: checkpoint(block, x, use_reentrant=True),
        lambda x: checkpoint(block, x, use_reentrant=False),
        lambda x: checkpoint_sequential(block, 2, x, use_reentrant=False),
    ]
    return [[train(Net(Apply(body))) for body in bodies], block[0].weight.grad]


@program
def per_sample_gradients():
    model = nn.Sequential(nn.Embedding(7, 4), nn.Flatten(), nn.Linear(8, 3))
    weights = {name: weight.detach() for name, weight in model.named_parameters()}

    def loss(weights, ids, y):
        return F.cross_entropy(torch.func.functional_call(model, weights, (ids[None],)), y[None])

    gradients = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0, 0))
    return [gradients(weights, torch.randint(7, (4, 2)), y) for _, y in batches(8)]


@program
def vmapped_ensemble_and_jacobian():
    models = [Net() for _ in range(3)]
    weights, _ = torch.func.stack_module_state(models)
    skeleton = copy.deepcopy(models[0]).to("meta")
    ensemble = torch.vmap(lambda weights, x: torch.func.functional_call(skeleton, weights, (x,)), in_dims=(0, None))
    return [[ensemble(weights, x), torch.func.jacrev(models[0])(x[0])] for x, _ in batches(8)]


@program
def tensors_are_freed_at_once():
    model, alive = Net(), []
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        for _ in range(STEPS):
            x = torch.randn(4, 6)
            output = model(x)
            references = [weakref.ref(x), weakref.ref(output)]
            del x, output
            alive.append([reference() is not None for reference in references])
    finally:
        if was_collecting:
            gc.enable()
    return alive


# TorchScript


def gate(x):
    if x.sum() > 0:
        return x * x.sigmoid()
    return -x


def encoder_layer(kind=nn.TransformerEncoderLayer):
    return kind(8, 2, 16, batch_first=True)


def script(module):
    """Newer torch warns once for each helper that it compiles, and then keeps the helper."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*is deprecated")
        return torch.jit.script(module)


def reloaded(scripted):
    file = io.BytesIO()
    torch.jit.save(scripted, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


@program
def scripted_training():
    scripted = torch.jit.script(Net())
    return [train(scripted), scripted.code]


@program
def scripted_parts_in_an_eager_model():
    return train(Net(nn.Sequential(torch.jit.script(nn.Linear(8, 8)), Apply(torch.jit.script(gate)))))


@program
def traced_after_training():
    model = Net()
    train(model)
    traced = torch.jit.trace(model, torch.randn(4, 6))
    return [infer(traced), [node.kind() for node in traced.inlined_graph.nodes()]]


@program
def script_saved_loaded_and_frozen():
    loaded = reloaded(script(Net(nn.BatchNorm1d(8))))
    return [train(loaded), infer(torch.jit.freeze(loaded.eval()))]


@program
def scripted_transformer_layer():
    scripted = script(encoder_layer().eval())
    with torch.no_grad():
        return [scripted(torch.randn(2, 5, 8)) for _ in range(STEPS)]


# Compile, export and fx


class Backend:
    """A compiler that runs each graph as it is and lists its operations."""

    def __init__(self):
        self.graphs = []

    def __call__(self, module, inputs):
        self.graphs.append(operations(module.graph))
        return module.forward


def operations(graph):
    return [getattr(node.target, "__name__", node.target) for node in graph.nodes if node.op.startswith("call")]


@contextlib.contextmanager
def fresh_compiler():
    torch.compiler.reset()
    try:
        yield Backend()
    finally:
        torch.compiler.reset()


@program
def compiled_module():
    with fresh_compiler() as backend:
        return [train(torch.compile(Net(), backend=backend, fullgraph=True)), backend.graphs]


@program
def compiled_module_with_a_hook():
    model = Net()
    model.stem.register_forward_hook(lambda module, args, output: output * 2)
    with fresh_compiler() as backend:
        return [train(torch.compile(model, backend=backend, fullgraph=True)), backend.graphs]


@program
def compiled_and_exported_encoder():
    encoder, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), torch.randn(2, 3, 8)
    with fresh_compiler(), torch.no_grad():
        compiled = torch.compile(lambda x: encoder(x) + 1, backend="eager", fullgraph=True)
        return [compiled(x), torch.export.export(encoder, (x,), strict=True).module()(x)]


@program
def compiled_training_step():
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

    def step(x):
        model.zero_grad()
        with torch.profiler.record_function("forward"):
            loss = model(x).sum()
        loss.backward()
        optimizer.step()

    with fresh_compiler() as backend:
        compiled = torch.compile(step, backend=backend)
        for x, _ in batches():
            compiled(x)
        return [model.state_dict(), len(backend.graphs)]


@program
def traced_embedding():
    ids = torch.randint(5, (2, 3))
    return torch.jit.trace(nn.Sequential(nn.Embedding(5, 4)), ids)(ids)


@program
def methods_kept_as_values():
    model = nn.MultiheadAttention(4, 2)
    kept = [model.zero_grad, model.forward, torch.optim.SGD(model.parameters(), lr=0.1).zero_grad]
    return [(method.__name__, type(method.__self__).__name__) for method in kept]


@program
def compiled_sequential():
    with fresh_compiler():
        return train(torch.compile(mlp(), backend="eager"))


@program
def compiled_in_place_after_eager_steps():
    model = Net()
    with fresh_compiler() as backend:
        train(model)
        model.compile(backend=backend)
        return [train(model), infer(model.eval()), backend.graphs]


@program
def compiled_part_in_an_eager_model():
    with fresh_compiler() as backend:
        model = Net(torch.compile(nn.Sequential(nn.Linear(8, 8), nn.Tanh()), backend=backend, fullgraph=True))
        return [train(model), infer(model), backend.graphs]


@program
def compiled_function_with_changing_sizes():
    with fresh_compiler() as backend:
        attend = torch.compile(lambda x: (x @ x.T).softmax(1) @ x, backend=backend, fullgraph=True)
        return [[attend(torch.randn(rows, 3)) for rows in range(2, 14)], backend.graphs]


@program
def compiled_with_graph_breaks():
    with fresh_compiler() as backend:
        model = Net(nn.Sequential(Apply(gate), Apply(torch.compiler.disable(lambda x: x.tanh())), nn.Linear(8, 8)))
        return [train(torch.compile(model, backend=backend)), backend.graphs]


@program
def compiled_function_that_calls_a_model():
    model, losses = Net(), []
    with fresh_compiler() as backend:
        criterion = torch.compile(lambda x, y: F.cross_entropy(model(x), y), backend=backend, fullgraph=True)
        for x, y in batches():
            losses.append([criterion(x, y), F.cross_entropy(model(x), y)])
        return [losses, backend.graphs]


def export(model, **options):
    with fresh_compiler():
        exported = torch.export.export(model, (torch.randn(4, 6),), **options)
    return [infer(exported.module()), operations(exported.graph)]


@program
def strict_export():
    return export(Net(), strict=True)


@program
def loose_export_after_training():
    model = Net()
    train(model)
    return export(model, strict=False, dynamic_shapes=({0: torch.export.Dim("batch")},))


@program
def fx_symbolic_trace():
    traced = torch.fx.symbolic_trace(Net(nn.Sequential(nn.LayerNorm(8), Apply(torch.tanh))))
    return [train(traced), traced.code, infer(torch.fx.Interpreter(traced).run)]


@program
def fx_operator_trace():
    from torch.fx.experimental.proxy_tensor import make_fx

    traced = make_fx(Net())(torch.randn(4, 6))
    return [infer(traced), operations(traced.graph)]


# Autocast, devices and dtypes


@program
def autocast_with_a_scaler():
    model, outputs = Net(nn.LayerNorm(8)), []
    optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.05), torch.amp.GradScaler("cpu")
    for x, y in batches():
        with torch.autocast("cpu", dtype=torch.bfloat16):
            outputs.append(model(x))
            loss = F.cross_entropy(outputs[-1], y)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    return [outputs, scaler.get_scale()]


@program
def meta_device_context():
    with torch.device("meta"):
        model = nn.Sequential(nn.Embedding(9, 6), Net())
        outputs = [model(torch.randint(9, (4,))) for _ in range(STEPS)]
    model.to_empty(device="cpu")
    for weight in model.parameters():
        nn.init.normal_(weight, std=0.1)
    return [[str(output.device) for output in outputs], train(model[1])]


@program
def default_device_set_between_steps():
    model, devices = Net(), []
    try:
        for step in range(15):
            if step in (1, 9):
                torch.set_default_device("meta")
            if step in (7, 13):
                torch.set_default_device(None)
            model(torch.randn(4, 6, device="cpu"))
            devices.append(str(torch.ones(1).device))
    finally:
        torch.set_default_device(None)
        vars(torch._GLOBAL_DEVICE_CONTEXT).clear()  # or torch 2.6's get_default_device() fails from here on
    return devices


@program
def device_context_inside_forward():
    def shift(x):
        with torch.device("meta"):
            return x + torch.ones(1).is_meta

    with torch.device("cpu"):
        return train(Net(Apply(shift)))


@program
def default_dtype():
    torch.set_default_dtype(torch.float64)
    try:
        return train(mlp())
    finally:
        torch.set_default_dtype(torch.float32)


# Threads, asyncio and DataLoaders


@program
def thread_pool_inference():
    model, inputs = Net(), [x for x, _ in batches(24)]
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(torch.no_grad()(model.__call__), inputs))


@program
def training_in_two_threads():
    models, data, results = [Net(), Net()], list(batches()), {}
    thread = threading.Thread(target=lambda: results.update(other=train(models[1], data=data)))
    thread.start()
    main = train(models[0], data=data)
    thread.join()
    return [main, results["other"]]


@program
def asyncio_tasks():
    model = Net()

    async def serve(rows):
        outputs = []
        for _ in range(8):
            outputs.append(model(torch.randn(rows, 6)))
            await asyncio.sleep(0)
        return outputs

    async def main():
        return [await asyncio.gather(serve(1), serve(3)), await asyncio.to_thread(infer, model)]

    return asyncio.run(main())


class Noisy(Dataset):
    def __init__(self):
        self.smooth = nn.AvgPool1d(2)

    def __len__(self):
        return 42

    def __getitem__(self, index):
        return self.smooth(torch.randn(1, 12))[0] + random.random(), index % 3


class Stream(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        for index in range(0 if worker is None else worker.id, 40, 2):
            yield torch.randn(6), index % 3


def collate(samples):
    rows, labels = zip(*samples, strict=True)
    return torch.stack(rows), torch.tensor(labels)


@program
def forked_workers():
    model = mlp()
    loader = DataLoader(Noisy(), 4, shuffle=True, num_workers=1, multiprocessing_context="fork")
    return [train(model, data=loader)["losses"] for _ in range(2)]


@program
def spawned_workers():
    return train(mlp(), data=DataLoader(Noisy(), 4, num_workers=1, collate_fn=collate, multiprocessing_context="spawn"))


@program
def iterable_dataset():
    return [train(mlp(), data=DataLoader(Stream(), 2, num_workers=workers)) for workers in (0, 2)]


# Libraries


@contextlib.contextmanager
def first_import():
    """A library may draw random numbers and warn while it loads, which only a first run would show."""
    state = random.getstate()
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        yield
    random.setstate(state)


@program
def lightning_fit():
    with first_import():
        import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = mlp()

        def training_step(self, batch):
            return F.cross_entropy(self.net(batch[0]), batch[1])

        def validation_step(self, batch):
            self.log("accuracy", (self.net(batch[0]).argmax(1) == batch[1]).float().mean())

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    model, loader = Classifier(), DataLoader(Noisy(), 4)
    logging.disable(logging.INFO)
    try:
        with tempfile.TemporaryDirectory() as folder:
            trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, default_root_dir=folder, **quiet)
            trainer.fit(model, loader, loader)
    finally:
        logging.disable(logging.NOTSET)
    return [dict(model.state_dict()), dict(trainer.callback_metrics)]


TOKENS = {"vocab_size": 30, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def generate(model, **options):
    prompt = torch.randint(3, 30, (2, 4))
    mask = torch.ones_like(prompt)
    return model.eval().generate(prompt, attention_mask=mask, min_new_tokens=STEPS, max_new_tokens=STEPS, **options)


@program
def gpt2_sampling():
    with first_import():
        from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_embd=16, n_layer=2, n_head=2, n_positions=32, **TOKENS))
    return generate(model, do_sample=True, top_k=10, top_p=0.9)


@program
def llama_beam_search():
    with first_import():
        from transformers import LlamaConfig, LlamaForCausalLM

    model = LlamaForCausalLM(LlamaConfig(num_key_value_heads=1, **SIZES, **TOKENS))
    output = generate(model, num_beams=2, return_dict_in_generate=True, output_scores=True)
    return [output.sequences, output.sequences_scores]


@program
def bert_training():
    with first_import():
        from transformers import BertConfig, BertForMaskedLM

    model, losses = BertForMaskedLM(BertConfig(**SIZES, **TOKENS)), []
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(10):
        ids = torch.randint(3, 30, (2, random.randint(4, 8)))
        hidden = torch.arange(ids.shape[1]) % 2 == 0
        loss = model(ids.masked_fill(hidden, 1), torch.ones_like(ids), labels=ids.masked_fill(~hidden, -100)).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@program
def torchvision_transforms():
    with first_import():
        from torchvision.transforms import v2
        from torchvision.tv_tensors import Image

    augment = v2.Compose([v2.RandomResizedCrop(6), v2.RandomHorizontalFlip(), v2.ColorJitter(0.2)])
    images = [augment(Image(torch.rand(3, 9, 9))) for _ in range(STEPS)]
    return [[type(image).__name__, image.as_subclass(torch.Tensor)] for image in images]


# Fused attention, which torch only uses when no function mode is active


class Encoder(nn.TransformerEncoder):
    def forward(self, x, src_key_padding_mask):
        return super().forward(x * 2, src_key_padding_mask=src_key_padding_mask) + 1


class Layer(nn.TransformerEncoderLayer):
    pass


PADDING = torch.arange(5) >= torch.tensor([[5], [3]])


@repeated_warnings()
@torch.no_grad()
def encode(encoder):
    return [encoder(torch.randn(2, 5, 8), src_key_padding_mask=PADDING) for _ in range(10)]


@program
def fused_encoder():
    return encode(nn.TransformerEncoder(encoder_layer(), 2).eval())


@program
def fused_encoder_by_forward():
    return encode(nn.TransformerEncoder(encoder_layer(), 2).eval().forward)


@program
def fused_encoder_subclass():
    return [encode(Encoder(encoder_layer(Layer), 2).eval()), encode(encoder_layer(Layer).eval())]


@program
def fused_encoder_after_training():
    encoder = nn.TransformerEncoder(encoder_layer(), 1)
    for _ in range(10):
        encoder(torch.randn(2, 5, 8), src_key_padding_mask=PADDING).square().mean().backward()
    return encode(encoder.eval())


@program
def fused_multihead_attention():
    attention, outputs = nn.MultiheadAttention(8, 2, batch_first=True).eval(), []
    with torch.inference_mode():
        for call in [attention] * 8 + [attention.forward] * 4:
            x = torch.randn(2, 5, 8)
            outputs.append(list(call(x, x, x, key_padding_mask=PADDING)))
    return outputs


# The program's own modes and tensors


class Functions(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen.append(function.__name__)
        return function(*args, **(kwargs or {}))


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.seen.append(str(operator))
        return operator(*args, **(kwargs or {}))


def seen_by(mode):
    model = nn.Sequential(nn.Embedding(9, 6), Net())
    with mode:
        for _ in range(STEPS):
            F.cross_entropy(model(torch.randint(9, (4,))), torch.randint(3, (4,))).backward()
    return mode.seen


@program
def own_function_mode():
    return seen_by(Functions())


@program
def own_dispatch_mode():
    return seen_by(Operators())


@program
def own_function_mode_in_some_steps():
    model, mode = Net(), Functions()
    for step, (x, _) in enumerate(batches(15)):
        with mode if step % 6 == 1 else contextlib.nullcontext():
            model(x)
    return mode.seen


@program
def flop_counter():
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        train(Net())
    return {name: sum(counts.values()) for name, counts in counter.get_flop_counts().items()}


@program
def tensor_subclass():
    seen = []

    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            seen.append(function.__name__)
            return super().__torch_function__(function, types, args, kwargs)

    model = Net()
    outputs = [model(x.as_subclass(Logged)) for x, _ in batches()]
    return [list(seen), [[type(output).__name__, output.as_subclass(torch.Tensor)] for output in outputs]]


@program
def sparse_tensors():
    edges = (torch.rand(4, 4) < 0.5).float()
    with repeated_warnings():
        coo, csr = edges.to_sparse(), edges.to_sparse_csr()
        return train(Net(Apply(lambda x: torch.sparse.mm(coo + coo, x) + csr @ x)))


@program
def nested_tensors():
    model, outputs = nn.Sequential(nn.Linear(6, 8), nn.GELU(), nn.Linear(8, 3)), []
    with repeated_warnings():
        for layout in [torch.strided] * 6 + [torch.jagged] * 6:
            rows = torch.nested.nested_tensor([torch.randn(2, 6), torch.randn(5, 6)], layout=layout)
            outputs.append(list(model(rows).unbind()))
    return outputs


@program
def quantized_tensors():
    model = nn.Sequential(nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
    with repeated_warnings():
        images = [torch.quantize_per_tensor(torch.randn(2, 1, 4, 4), 0.1, 64, torch.quint8) for _ in range(STEPS)]
        return [model(image).int_repr() for image in images]


# Models that change, and their copies


@program
def lazy_modules():
    with repeated_warnings():
        model = nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.LazyLinear(3))
        model(torch.randn(4, 6))
    return [train(model), repr(model)]


@program
def parametrized_and_pruned():
    model = Net(parametrizations.spectral_norm(nn.Linear(8, 8)))
    parametrizations.weight_norm(model.stem)
    prune.random_unstructured(model.head, "weight", 0.3)
    train(model)
    parametrize.remove_parametrizations(model.body, "weight")
    prune.remove(model.head, "weight")
    return train(model)


@program
def swapped_tensors():
    model, outputs = Net(), []
    with torch.no_grad():
        for x, _ in batches():
            output, other = model(x), torch.zeros(2)
            torch.utils.swap_tensors(output, other)
            torch.utils.swap_tensors(model.head.weight, nn.Parameter(torch.randn(3, 8)))
            outputs.append([output, other])
    return outputs


@program
def conversion_by_swapping():
    model = Net()
    train(model, data=batches(2))
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        model.load_state_dict(Net().state_dict())
        return dict(model.double().state_dict())
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)


@program
def copies_between_steps():
    model, copies = Net(), []
    train(model, after_step=lambda: copies.extend([copy.deepcopy(model), pickle.loads(pickle.dumps(model))]))
    x = torch.randn(4, 6)
    return [[twin(x), sorted(vars(twin)), sorted(vars(twin.head))] for twin in copies]


@program
def saved_bytes():
    model, files = Net(), []

    def save():
        file = io.BytesIO()
        torch.save({"model": model, "output": model(torch.ones(1, 6)).detach()}, file)
        files.append(file.getvalue())

    train(model, after_step=save)
    return [[file.hex() for file in files], infer(torch.load(io.BytesIO(files[-1]), weights_only=False)["model"])]


# Errors that the program catches


def error_of(function, *args):
    try:
        function(*args)
    except (RuntimeError, IndexError, ValueError) as error:
        return [type(error).__name__, str(error)]
    raise AssertionError("torch accepted the call")


@program
def caught_errors():
    return [
        error_of(Net(), torch.randn(4, 5)),
        error_of(Net(), torch.randn(4, 6).double()),
        error_of(nn.Embedding(5, 2), torch.tensor([5])),
        error_of(nn.Embedding(5, 2), torch.tensor([-1])),
        error_of(F.cross_entropy, torch.randn(2, 3), torch.tensor([0, 3])),
        error_of(nn.BatchNorm1d(3), torch.randn(1, 3)),
        error_of(torch.cat, [torch.ones(2, 3), torch.ones(2, 4)]),
        error_of(lambda: torch.ones(3) + torch.ones(4)),
    ]


@program
def caught_error_after_many_steps():
    model = nn.Sequential(nn.Dropout(), nn.BatchNorm1d(6), Net())
    calls = []
    model.register_forward_pre_hook(lambda module, args: calls.append(list(args[0].shape)))
    train(model)
    return [error_of(model, torch.randn(4, 6, 2)), train(model), calls]


@program
def fallback_inside_forward():
    errors = []

    def regroup(x):
        try:
            return x.T.view(4, 8)
        except RuntimeError as error:
            errors.append(str(error))
            return x.T.reshape(4, 8)

    return [train(Net(Apply(regroup))), errors]


@program
def search_for_an_input_size():
    model = nn.Sequential(nn.Dropout(), nn.Conv1d(1, 2, 3), nn.Flatten(), nn.Linear(20, 3))
    return [[error_of(model, torch.randn(2, 1, size)) for size in range(1, 12)], model(torch.randn(2, 1, 12))]


# Warnings


class Warns(nn.Module):
    def __init__(self, stacklevel):
        super().__init__()
        self.stacklevel = stacklevel

    def forward(self, x):
        warnings.warn(f"from level {self.stacklevel}", UserWarning, stacklevel=self.stacklevel)
        return x


@program
def softmax_without_dim():
    return [train(Net(nn.Softmax())), [F.log_softmax(x) for x, _ in batches()]]


@program
def warnings_in_forward():
    return [train(Net(Warns(stacklevel))) for stacklevel in (1, 2, 3, 4, 5)]


@program
def warnings_from_cpp():
    def body(x):
        return x + torch.tensor(x) + torch.add(x.detach(), 1, out=torch.empty(1))

    with repeated_warnings():
        return [train(Net(Apply(body))), [torch.range(0, 3) + x[0, :4].T for x, _ in batches()]]


@program
def warnings_from_torchs_python():
    model, results = Net(nn.Dropout2d()), []
    for x, _ in batches():
        output = model(x)
        results += [output.grad is None, F.mse_loss(output, torch.zeros(3)), F.l1_loss(output, -output, reduce=False)]
    return results


@program
def scheduler_stepped_too_early():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 4)
    scheduler.step()
    return train(model, optimizer, after_step=scheduler.step)


@program
def warnings_shown_once_per_line():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for x, _ in batches():
            torch.tensor(x)
            torch.tensor(nn.Softmax()(x))
    return [[str(warning.message), warning.filename, warning.lineno] for warning in caught]


@program
def warning_raised_as_an_error():
    model, errors = Net(Apply(lambda x: torch.tensor(x))), []
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for x, _ in batches():
            try:
                model(x)
            except UserWarning as error:
                errors.append(str(error))
    return errors
