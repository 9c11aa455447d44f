"""Libraries that only log, plot, measure or read. What is passed to them stays as it is."""

from .registry import harmless

harmless(
    *"wandb tensorboardX mlflow comet_ml neptune visdom loguru matplotlib seaborn plotly IPython torchsummary "
    "torchinfo thop ptflops torchmetrics scipy skimage cv2 imageio h5py yaml toml librosa soundfile "
    "torchaudio nltk spacy pytest unittest termcolor tabulate".split()
)
