import torch
import torch.nn.functional as F
from torch import nn

from attention import SelfAttention
from config import Config


class FeedForward(nn.Module):
    def __init__(self, cfg: Config):
        super().__init__()
        self.up = nn.Linear(cfg.n_embd, 4 * cfg.n_embd)
        self.down = nn.Linear(4 * cfg.n_embd, cfg.n_embd)
        self.drop = nn.Dropout(cfg.dropout)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.drop(self.down(F.gelu(self.up(x))))


class Block(nn.Module):
    def __init__(self, cfg: Config):
        super().__init__()
        self.norm1 = nn.LayerNorm(cfg.n_embd)
        self.attn = SelfAttention(cfg)
        self.norm2 = nn.LayerNorm(cfg.n_embd)
        self.ff = FeedForward(cfg)

    def forward(self, x, past_kv=None):
        attended, kv = self.attn(self.norm1(x), past_kv)
        x = x + attended
        return x + self.ff(self.norm2(x)), kv


def sample_next(logits, temperature: float = 1.0, top_k: int | None = None):
    logits = logits / temperature
    if top_k is not None:
        cutoff = logits.topk(min(top_k, logits.size(-1))).values[:, -1:]
        logits = logits.masked_fill(logits < cutoff, float("-inf"))
    return torch.multinomial(logits.softmax(dim=-1), num_samples=1)


class GPT(nn.Module):
    def __init__(self, cfg: Config):
        super().__init__()
        self.cfg = cfg
        self.tok_emb = nn.Embedding(cfg.vocab_size, cfg.n_embd)
        self.pos_emb = nn.Embedding(cfg.block_size, cfg.n_embd)
        self.blocks = nn.ModuleList(Block(cfg) for _ in range(cfg.n_layer))
        self.norm = nn.LayerNorm(cfg.n_embd)
        self.head = nn.Linear(cfg.n_embd, cfg.vocab_size, bias=False)
        self.head.weight = self.tok_emb.weight
        nn.init.normal_(self.tok_emb.weight, std=0.02)
        nn.init.normal_(self.pos_emb.weight, std=0.02)

    def forward(self, idx, targets=None, cache=None):
        start = 0 if cache is None else cache[0][0].size(2)
        end = start + idx.size(1)
        assert end <= self.cfg.block_size, f"{end} tokens don't fit a block of {self.cfg.block_size}"
        x = self.tok_emb(idx) + self.pos_emb(torch.arange(start, end, device=idx.device))

        new_cache = []
        for i, block in enumerate(self.blocks):
            x, kv = block(x, None if cache is None else cache[i])
            new_cache.append(kv)

        logits = self.head(self.norm(x))
        loss = None
        if targets is not None:
            loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
        return logits, loss, new_cache

    @torch.no_grad()
    def generate(self, prompt, max_new_tokens, temperature=1.0, top_k=None):
        tokens, step_input, cache = prompt, prompt, None
        for _ in range(max_new_tokens):
            logits, _, cache = self(step_input, cache=cache)
            step_input = sample_next(logits[:, -1], temperature, top_k)
            tokens = torch.cat([tokens, step_input], dim=1)
        return tokens
