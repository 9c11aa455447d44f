import transformers

SIZES = "vocab_size=30, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8"
SETUP = f"""
    from transformers import AutoModel, AutoTokenizer, BertConfig, BertForSequenceClassification, BertModel
    config, ids = BertConfig({SIZES}), torch.ones(4, 9, dtype=torch.long)
"""


def save_model(folder):
    transformers.BertModel(eval(f"transformers.BertConfig({SIZES})")).save_pretrained(folder)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b"]
    transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(folder)


def test_a_config_in_the_source(knows):
    setup = f"""{SETUP}
    out = BertModel(config)(input_ids=ids, attention_mask=ids, output_hidden_states=True)
    config.num_labels = 5
    scored = BertForSequenceClassification(config)(ids, labels=torch.ones(4, dtype=torch.long))
    """
    results = ["out.last_hidden_state", "out['pooler_output']", "out[0]", "out.hidden_states[-1]", "scored.logits"]
    knows(setup, [*results, "scored.loss", "torch.ones(config.hidden_size)"])


def test_a_config_that_is_updated(knows, is_quiet):
    knows(f"{SETUP}    config.update({{'hidden_size': 24}})", ["BertModel(config)(ids).pooler_output"])
    for change in ("__dict__.update(hidden_size=24)", "update_from_string('hidden_size=24')"):
        is_quiet(f"{SETUP}    config.{change}\n    nn.Linear(24, 1)(BertModel(config)(ids).pooler_output)")


def test_a_config_on_disk_and_a_tokenizer(finds, tmp_path):
    save_model(tmp_path / "saved")
    program = f"""{SETUP}
    model, tokenizer = AutoModel.from_pretrained("saved"), AutoTokenizer.from_pretrained("saved")
    inputs = tokenizer(["a b", "a"], padding=True, return_tensors="pt")
    nn.Linear(768, 2)(model(**inputs).last_hidden_state[:, 0])  # linear-size
    """
    finds(program, "768", "model.config.hidden_size")


def test_a_replaced_head(finds):
    program = f"""{SETUP}
    model = BertForSequenceClassification(config)
    model.classifier = nn.Linear(768, 2)
    model(ids)  # linear-size
    """
    finds(program, "768", "16")


def test_samples_that_keep_the_tokenizers_batch_axis(finds, tmp_path):
    save_model(tmp_path / "saved")
    program = f"""{SETUP}
    tokenizer = AutoTokenizer.from_pretrained("saved")
    rows = [tokenizer(text, padding="max_length", max_length=6, return_tensors="pt").input_ids for text in "ab"]
    BertModel(config)(input_ids=torch.stack(rows))  # model-input
    """
    finds(program, "torch.stack", "torch.cat")


def test_a_config_that_is_not_on_disk_is_named_as_the_cause(check):
    report = check(f"{SETUP}\n    nn.Linear(3, 2)(AutoModel.from_pretrained('nobody/nothing')(ids)[0])")
    assert report.findings == []
    assert "the config of 'nobody/nothing' is not on disk" in report.coverage[0].loss.reason
