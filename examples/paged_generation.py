"""Greedy generation for a fixed batch, with every step under one CUDA graph.

    python examples/paged_generation.py HuggingFaceTB/SmolLM2-135M-Instruct "The sea is" "1, 2, 3,"

The first argument is a Llama model's name or folder, and the others are prompts. $CUBINET_CATALOG
names the catalog, unless one is installed. In serve.py, the batch changes from step to step.
"""

import sys

import torch
from llama_layers import PAGE_SIZE, Llama
from transformers import AutoTokenizer

import cubinet

NEW_TOKENS = 32

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
sequences = [tokenizer.encode(prompt) for prompt in sys.argv[2:]]
if not sequences or not all(sequences):
    sys.exit("give one or more prompts that are not empty")
lengths = torch.tensor([len(sequence) for sequence in sequences], device="cuda")

# Each sequence gets all its pages at once.
page_counts = [-(-(len(sequence) + NEW_TOKENS) // PAGE_SIZE) for sequence in sequences]
pages = torch.arange(sum(page_counts), dtype=torch.int32, device="cuda").split(page_counts)
page_table = torch.nn.utils.rnn.pad_sequence(pages, batch_first=True, padding_value=-1)
llama = Llama(sys.argv[1], sum(page_counts), max(page_counts) * PAGE_SIZE, "cuda")

# The prompts go through the model together, one after the other and without padding.
seq_lens = lengths.int()
cu_q_lens = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()
rows = torch.repeat_interleave(lengths)
positions = torch.arange(len(rows), device="cuda") - cu_q_lens[rows]
slots = page_table[rows, positions // PAGE_SIZE] * PAGE_SIZE + positions % PAGE_SIZE


def attend_prompts(*arrays: torch.Tensor) -> torch.Tensor:
    q, k, v, k_cache, v_cache = arrays
    q, k = llama.rotate(q, k, positions)
    cubinet.append_kv(k_cache, v_cache, k, v, slots)
    return cubinet.prefill_attention(
        q, k_cache, v_cache, seq_lens, cu_q_lens=cu_q_lens, page_table=page_table
    )


def attend_step(*arrays: torch.Tensor) -> torch.Tensor:
    """One launch rotates q and k, appends k and v to their page, and attends."""
    q, k, v, k_cache, v_cache = arrays
    return cubinet.decode_attention(
        q, k_cache, v_cache, seq_lens, page_table=page_table, new_k=k, new_v=v, **llama.rope
    )


prompts = torch.tensor([token for sequence in sequences for token in sequence], device="cuda")
tokens = llama.predict(prompts, attend_prompts, cu_q_lens[1:] - 1)

# A graph holds addresses, so all that it reads is made once and then changed in place.
seq_lens.zero_()  # marks idle rows, which write nothing
llama.predict(tokens, attend_step)  # PyTorch's libraries must start before a capture
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    predictions = llama.predict(tokens, attend_step)

generated = [tokens.clone()]
for count in range(1, NEW_TOKENS):
    seq_lens.copy_(lengths + count)  # it counts the new token
    tokens.copy_(generated[-1])
    graph.replay()
    generated.append(predictions.clone())

for sequence, continuation in zip(sequences, torch.stack(generated, 1).tolist(), strict=True):
    print(repr(tokenizer.decode(sequence + continuation)))
