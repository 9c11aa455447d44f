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
