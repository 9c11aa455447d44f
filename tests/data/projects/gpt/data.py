import torch
from torch.utils.data import Dataset


def make_corpus(n_tokens, vocab_size):
    """A noisy counting sequence."""
    return torch.randint(1, 3, (n_tokens,)).cumsum(0) % vocab_size


class TokenWindows(Dataset):
    def __init__(self, tokens, block_size):
        self.tokens = tokens
        self.block_size = block_size

    def __len__(self):
        return len(self.tokens) - self.block_size

    def __getitem__(self, i):
        window = self.tokens[i : i + self.block_size + 1]
        return window[:-1], window[1:]
