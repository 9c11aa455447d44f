import pytest

MODEL = """
def gpt(vocab):
    return nn.ModuleDict({"words": nn.Embedding(vocab, 8), "mix": nn.Linear(8, 8), "head": nn.Linear(8, vocab)})
"""


def loading(saved, model="gpt(65)", options=""):
    return (
        f"{MODEL}torch.save({saved}, 'last.pt')\nmodel = {model}\nmodel.load_state_dict(torch.load('last.pt'){options})"
    )


def test_another_vocabulary_leads_to_the_constructors_argument(program):
    finding = program.mends(loading("gpt(65).state_dict()", "gpt(80)"), "model = gpt(65)", is_sure=False)
    assert finding.message == (
        "words.weight is (65, 8) in the checkpoint, but (80, 8) in this ModuleDict, and 2 other tensors differ too"
    )


@pytest.mark.parametrize(
    ("saved", "model", "code"),
    [
        ("nn.DataParallel(gpt(65)).state_dict()", "gpt(65)", 'key.removeprefix("module.")'),
        ("torch.compile(gpt(65)).state_dict()", "gpt(65)", 'key.removeprefix("_orig_mod.")'),
        ("gpt(65).state_dict()", "nn.DataParallel(gpt(65))", '"module." + key'),
        ("nn.ModuleDict({'net': gpt(65)}).state_dict()", "gpt(65)", 'key.removeprefix("net.")'),
        ("{'epoch': 3, 'model': gpt(65).state_dict(), 'optimizer': {}}", "gpt(65)", """.pt')["model"])"""),
        ("{'weights': nn.DataParallel(gpt(65)).state_dict()}", "gpt(65)", '["weights"].items()'),
    ],
)
def test_the_right_weights_under_other_keys(program, saved, model, code):
    assert program.mends(loading(saved, model), code).rule == "checkpoint"


def test_two_sets_of_weights_are_rivals(program):
    saved = "{'model': gpt(65).state_dict(), 'ema': gpt(65).state_dict()}"
    program.mends(loading(saved), '["ema"]', is_sure=False)


@pytest.mark.parametrize(("options", "is_sure"), [(", strict=False", True), ("", False)])
def test_a_librarys_model_with_other_classes(program, options, is_sure):
    source = "from torchvision.models import resnet18\n"
    source += loading("resnet18().state_dict()", "resnet18(num_classes=10)", options)
    finding = program.mends(source, 'if not key.startswith("fc.")}, strict=False)', is_sure)
    assert finding.notes[0].message == "num_classes is set here"


def test_another_model_makes_one_short_finding(program):
    (finding,) = program.findings(loading("nn.Transformer(8, 2, 1, 1, 8, batch_first=True).state_dict()"))
    assert finding.message.startswith("the checkpoint lacks 5 tensors of the model, such as words.weight, and has 34")
    assert (len(str(finding).splitlines()), finding.fix) == (2, None)
