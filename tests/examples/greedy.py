"""Holds an example's tokens to those that transformers chooses in fp32."""

import torch
import transformers

# In bf16 a near tie may go either way. A token at random falls short by about 3.
MOST_SHORTFALL = 0.25


def assert_greedy(folder, prompts_and_answers):
    eager = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    for prompt, answer in prompts_and_answers:
        logits = eager(torch.tensor([prompt + answer[:-1]])).logits[0, -len(answer) :]
        chosen = logits[range(len(answer)), answer]
        assert (logits.amax(-1) - chosen).max() < MOST_SHORTFALL
