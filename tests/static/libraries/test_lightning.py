import pytest

PROGRAM = """
    import lightning as L
    from torch.utils.data import DataLoader, TensorDataset
    def loader():
        return DataLoader(TensorDataset(torch.randn(8, 5), torch.zeros(8, dtype=torch.long)), 4)
    class Data(L.LightningDataModule):
        def setup(self, stage):
            self.batches = loader()
        def train_dataloader(self):
            return self.batches
    class Classifier(L.LightningModule):
        def __init__(self, width):
            super().__init__()
            self.save_hyperparameters()
            self.head = nn.Linear(self.hparams.width, 2)
        def forward(self, x):
            return self.head(x)  # linear-size
        def training_step(self, batch, index):
            x, y = batch
            loss = F.cross_entropy(self(x), y)
            self.log("loss", loss)
            return loss
        def test_step(self, batch):
            self(batch[0])
        def train_dataloader(self):
            return loader()
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)
    model, trainer = Classifier(6), L.Trainer(fast_dev_run=True, accelerator="cpu", logger=False)
"""


@pytest.mark.parametrize(
    "call", ["fit(model, loader())", "fit(model)", "fit(model, datamodule=Data())", "test(model, loader())"]
)
def test_a_trainer_leads_to_the_steps(call, finds):
    finding = finds(f"{PROGRAM}    trainer.{call}", "Classifier(6)", "Classifier(5)")
    assert finding.message.startswith("head (Linear) expects 6 features but receives 5")


def test_a_callback_that_replaces_a_layer(is_quiet):
    is_quiet(f"""{PROGRAM}
    class Narrow(L.Callback):
        def setup(self, trainer, module, stage):
            module.head = nn.Linear(5, 2)
    L.Trainer(fast_dev_run=True, accelerator="cpu", callbacks=[Narrow()]).fit(model)
    """)


def test_a_last_batch_that_a_limit_leaves_out(finds):
    program = f"""{PROGRAM.replace("  # linear-size", "")}
    class Fixed(Classifier):
        def forward(self, x):
            return self.head(x.view(3, 5))  # view-size
    short = L.Trainer(max_epochs=1, accelerator="cpu", logger=False, enable_checkpointing=False)
    short.fit(Fixed(5), DataLoader(loader().dataset, 3))
    """
    finds(program, "max_epochs=1", "max_steps=2")


@pytest.mark.parametrize("start", ["def __init__(self): super().__init__()", "pass"])
def test_a_frozen_module_is_not_training(start, is_quiet):
    is_quiet(f"""
        import lightning as L
        class Net(L.LightningModule):
            {start}
        model = Net()
        model.norm = nn.BatchNorm1d(4)
        model.freeze()
        model.norm(torch.ones(1, 4))
    """)
