"""A failure inside a library's model is told in terms of the call and of the model's settings."""

import pytest

BERT = """
import transformers
config = transformers.BertConfig(
    vocab_size=100,
    hidden_size=8,
    num_hidden_layers=1,
    num_attention_heads=2,
    max_position_embeddings=20,
    num_labels=3,
)
model = transformers.BertForSequenceClassification(config)
"""
VIT = "import timm\nmodel = timm.create_model('vit_tiny_patch16_224', img_size=32, depth=1)\n"
RESNET = "import torchvision\nmodel = torchvision.models.resnet18().eval()\n"
UNET = """
import diffusers
model = diffusers.UNet2DConditionModel(
    layers_per_block=1, block_out_channels=(8, 16), norm_num_groups=4, cross_attention_dim=12, attention_head_dim=2,
    down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"), up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
)
"""


@pytest.mark.parametrize(
    ("source", "message", "advice", "old", "new"),
    [
        (
            BERT + "model(input_ids=torch.ones(4, 24).long())",
            "BertForSequenceClassification receives 24 tokens in input_ids, but max_position_embeddings=20",
            "max_position_embeddings=24",
            "embeddings=20",
            "embeddings=24",
        ),
        (
            BERT + "model(torch.full((4, 9), 120))",
            "BertForSequenceClassification receives ids up to 120 in input_ids, but vocab_size=100",
            "resize_token_embeddings",
            "model(torch",
            "model.resize_token_embeddings(121); model(torch",
        ),
        (
            BERT + "model(torch.ones(2, 9).long(), labels=torch.tensor([0, 4]))",
            "BertForSequenceClassification receives labels up to 4, but num_labels=3",
            "num_labels= for every class, at least 5",
            "num_labels=3",
            "num_labels=5",
        ),
        (
            VIT + "model(torch.randn(2, 3, 48, 48))",
            "VisionTransformer receives images of 48 x 48 in x, but img_size=32",
            "img_size=48",
            "img_size=32",
            "img_size=48",
        ),
        (
            UNET + "model(torch.randn(1, 4, 8, 8), 1, encoder_hidden_states=torch.randn(1, 7, 20))",
            "UNet2DConditionModel receives encoder_hidden_states (1, 7, 20), with 20 in axis 2, "
            "but cross_attention_dim=12",
            "cross_attention_dim=20",
            "dim=12",
            "dim=20",
        ),
    ],
    ids=["length", "vocabulary", "labels", "img_size", "diffusers"],
)
def test_an_argument_against_a_setting(program, source, message, advice, old, new):
    finding = program.advises(source, advice, old, new)
    assert finding.message == message
    assert finding.notes[0].message.endswith("is set here")
    assert "nn." not in finding.fix


@pytest.mark.parametrize(
    ("source", "mended", "is_sure"),
    [
        (BERT + "ids = torch.ones(4, 24).long()\nmodel(ids, attention_mask=ids)", "attention_mask=ids[:, :20]", False),
        (BERT + "ids = torch.ones(9).long()\nmodel(ids)", "model(ids.unsqueeze(0))", True),
        (RESNET + "grey = torch.randn(2, 1, 32, 32)\nmodel(grey)", "model(grey.expand(-1, 3, -1, -1))", True),
        (RESNET + "rgba = torch.randn(2, 4, 32, 32)\nmodel(rgba)", "model(rgba[:, :3])", False),
        (RESNET + "photos = torch.randn(2, 32, 32, 3)\nmodel(photos)", "model(photos.permute(0, 3, 1, 2))", True),
        (RESNET + "photo = torch.randn(3, 32, 32)\nmodel(photo)", "model(photo.unsqueeze(0))", True),
        (RESNET + "photos = torch.ones(2, 3, 32, 32).byte()\nmodel(photos)", "model(photos.float())", True),
    ],
    ids=["truncate", "one text", "grey", "rgba", "channels last", "one image", "bytes"],
)
def test_the_data_is_mended_and_not_the_model(program, source, mended, is_sure):
    program.mends(source, mended, is_sure)


def test_a_head_of_the_users_own_is_theirs_to_resize(program):
    source = RESNET + "model.fc = nn.Linear(2048, 2)\nmodel(torch.randn(2, 3, 32, 32))"
    finding = program.mends(source, "model.fc = nn.Linear(512, 2)")
    assert finding.details == ("input   2 3 32 32", "ResNet  2 512")


def test_a_crash_in_compiled_code_gets_its_finding(program):
    source = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.head = nn.Linear(4, 2)
            def forward(self, x):
                return self.head(x)
        torch.compile(Net(), backend="eager")(torch.randn(2, 5))
    """
    assert program.mends(source, "self.head = nn.Linear(5, 2)").rule == "linear-size"


def test_or_else_the_advice_that_gets_it(program):
    source = """
        import pickle
        def pair():
            return pickle.loads(pickle.dumps([torch.randn(2, 5), torch.randn(3, 2)]))
        torch.compile(lambda a, b: a @ b, backend="eager")(*pair())
    """
    (finding,) = program.findings(source)
    assert (finding.rule, "TORCH_COMPILE_DISABLE=1" in finding.fix) == ("unwatched", True)
