import argparse
from itertools import islice

import torch
from torch.utils.data import DataLoader

from config import Config
from data import TokenWindows, make_corpus
from model import GPT


def parse_args() -> Config:
    parser = argparse.ArgumentParser(description="Train a small GPT and sample from it.")
    for name in ["batch_size", "n_embd", "n_head", "block_size", "n_layer", "vocab_size", "steps"]:
        parser.add_argument("--" + name.replace("_", "-"), type=int, default=getattr(Config, name))
    return Config(**vars(parser.parse_args()))


def train_step(model, optimizer, inputs, targets):
    _, loss, _ = model(inputs, targets)
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss.item()


def main() -> None:
    cfg = parse_args()
    torch.manual_seed(cfg.seed)
    corpus = make_corpus(cfg.block_size + max(2000, cfg.steps * cfg.batch_size), cfg.vocab_size)
    loader = DataLoader(TokenWindows(corpus, cfg.block_size), batch_size=cfg.batch_size, shuffle=True)
    model = GPT(cfg)
    optimizer = torch.optim.AdamW(model.parameters(), lr=cfg.lr)

    for step, (inputs, targets) in enumerate(islice(loader, cfg.steps)):
        print(f"step {step}: loss {train_step(model, optimizer, inputs, targets):.4f}")

    model.eval()
    prompt_len = max(1, cfg.block_size // 4)
    sample = model.generate(corpus[None, :prompt_len], min(8, cfg.block_size - prompt_len), temperature=0.8, top_k=10)
    print("sample:", sample[0].tolist())


if __name__ == "__main__":
    main()
