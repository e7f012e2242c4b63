"""A Llama model that leaves attention to its caller, for serve.py and paged_generation.py.

transformers lends the weights, and the layers that do not mix tokens.
"""

import sys
from collections.abc import Callable

import torch
from transformers import AutoConfig, LlamaForCausalLM
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

PAGE_SIZE = 16  # tokens

# Takes q, k and v of [tokens, heads, dim], not yet rotated, and then the layer's K and V caches.
Attend = Callable[..., torch.Tensor]


class Llama:
    def __init__(self, name: str, pages: int, longest: int, device: str) -> None:
        """With a KV cache of that many pages, for sequences of up to `longest` tokens."""
        if AutoConfig.from_pretrained(name).model_type != "llama":
            sys.exit(f"{name} is not a Llama model")
        self.model = LlamaForCausalLM.from_pretrained(name, dtype=torch.bfloat16).to(device)
        self.model.requires_grad_(False)
        config = self.model.config
        shape = pages, PAGE_SIZE, config.num_key_value_heads, config.head_dim
        self.caches = self.model.lm_head.weight.new_empty((config.num_hidden_layers, 2, *shape))
        positions = torch.arange(longest, device=device)
        (self._cos,), (self._sin,) = self.model.model.rotary_emb(self.caches, positions[None])
        # For a kernel that rotates. It wants one angle a pair, and transformers lists each twice.
        pairs = config.head_dim // 2
        self.rope = {"rope_cos": self._cos[:, :pairs], "rope_sin": self._sin[:, :pairs]}

    def rotate(
        self, q: torch.Tensor, k: torch.Tensor, positions: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        q, k = apply_rotary_pos_emb(q, k, self._cos[positions], self._sin[positions])
        return q, k

    def predict(
        self, tokens: torch.Tensor, attend: Attend, rows: torch.Tensor | slice = slice(None)
    ) -> torch.Tensor:
        """The most likely token to follow each of `tokens[rows]`."""
        decoder = self.model.model
        x = decoder.embed_tokens(tokens)
        for layer, (k_cache, v_cache) in zip(decoder.layers, self.caches, strict=True):
            attention, normed = layer.self_attn, layer.input_layernorm(x)
            q, k, v = (
                project(normed).view(len(tokens), -1, attention.head_dim)
                for project in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            x = x + attention.o_proj(attend(q, k, v, k_cache, v_cache).flatten(1))
            x = x + layer.mlp(layer.post_attention_layernorm(x))
        return self.model.lm_head(decoder.norm(x[rows])).argmax(-1)
