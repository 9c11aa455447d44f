"""A small HookedTransformer with no checks, under our import hook, and under jaxtyping's with beartype.

Needs transformer-lens 2.16.1, with its pin of beartype overridden. Each variant runs in a process of its own.
"""

import json
import subprocess
import sys
import warnings

from timing import best_seconds, print_machine, print_table

VARIANTS = ("no checks", "install_import_hook", "jaxtyping + beartype")
CONFIG = {"n_layers": 2, "d_model": 32, "n_ctx": 32, "d_head": 8, "d_vocab": 50, "act_fn": "gelu"}


def outcome(run):
    try:
        run()
    except Exception as error:
        return f"{type(error).__name__}: " + "".join(str(error).strip().splitlines()[:1])[-170:]
    return "accepted"


def beartype_where_it_can(function):
    """transformer-lens has a module as a hint, for which beartype would end the import."""
    import beartype

    try:
        return beartype.beartype(function)
    except beartype.roar.BeartypeDecorHintException:
        return function


def tokenizer():
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(index): index for index in range(50)}, "0"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, bos_token="0", eos_token="0", pad_token="0")


def measure(variant):
    import jaxtyping
    import torch

    import shapecontracts as sc

    torch.set_num_threads(1)
    if variant == VARIANTS[1]:
        sc.install_import_hook("transformer_lens")
    elif variant == VARIANTS[2]:
        jaxtyping.install_import_hook("transformer_lens", "__main__.beartype_where_it_can")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        from transformer_lens import HookedTransformer

    model, tokens = HookedTransformer(CONFIG), torch.randint(50, (2, 12))
    rotary = HookedTransformer(CONFIG | {"positional_embedding_type": "rotary", "normalization_type": "RMS"})
    model.tokenizer = rotary.tokenizer = tokenizer()  # generation insists on one
    options = {"max_new_tokens": 8, "stop_at_eos": False, "verbose": False}
    timed = {
        "forward": lambda: model(tokens),
        "forward and backward": lambda: model(tokens, return_type="loss").backward(),
        "generation": lambda: model.generate(tokens, **options),
    }
    others = {
        "generation without a cache": lambda: model.generate(tokens, use_past_kv_cache=False, **options),
        "generation, rotary": lambda: rotary.generate(tokens, **options),
        "an attention mask": lambda: model(tokens, attention_mask=torch.ones_like(tokens)),
        "run_with_cache": lambda: model.run_with_cache(tokens)[1].decompose_resid(),
        "logits and loss": lambda: model(tokens, return_type="both"),
        "tokens with one axis": lambda: model(tokens[0]),
        "float tokens": lambda: model(tokens.float()),
        "an int for a float": lambda: model.generate(tokens, temperature=1, **options),
    }
    outcomes = {name: outcome(run) for name, run in (timed | others).items()}
    unchecked = [str(warning.message).splitlines()[0] for warning in caught if warning.category is sc.ShapeWarning]
    print(json.dumps([outcomes, unchecked]), flush=True)
    for line in sys.stdin:
        timed[line.strip()]()
        print(flush=True)


def asking(child, name):
    def run():
        print(name, file=child.stdin, flush=True)
        assert child.stdout.readline(), f"{name} failed"

    return run


def main():
    print_machine()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    children = {variant: subprocess.Popen([sys.executable, __file__, variant], **pipes) for variant in VARIANTS}
    outcomes, unchecked = zip(*(json.loads(child.stdout.readline()) for child in children.values()), strict=True)
    rows = []
    for name in ("forward", "forward and backward", "generation"):
        times = best_seconds({variant: asking(child, name) for variant, child in children.items()}, 60)
        rows.append((name, *(f"{t * 1e3:.1f} ({t / times[VARIANTS[0]]:.2f}x)" for t in times.values())))
    for child in children.values():
        child.communicate()
    print_table(["In ms", *VARIANTS], rows)
    print_table(["Call", *VARIANTS], [(name, *(each[name] for each in outcomes)) for name in outcomes[0]])
    print(*unchecked[1], sep="\n")


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
