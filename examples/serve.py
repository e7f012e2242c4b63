"""Continuous batching: requests join and leave a running batch, and share one pool of pages.

    python examples/serve.py HuggingFaceTB/SmolLM2-135M-Instruct "Why is the sea salty?" "Say hi."

The first argument is a Llama model's name or folder. One of the prompts arrives in each step, and
each is printed with its answer when that ends. $CUBINET_CATALOG names the catalog, unless one is
installed. Nothing is compiled.
"""

import argparse
import math
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate

import torch
from llama_layers import PAGE_SIZE, Llama
from transformers import AutoTokenizer

import cubinet

DEVICE = "cuda"


@dataclass(eq=False)
class Request:
    prompt: str
    tokens: list[int]  # the prompt's, and then the answer's
    answered: int = 0  # how many of them are the answer's
    cached: int = 0  # how many have their K and V in `pages`
    pages: list[int] = field(default_factory=list)


Batch = dict[Request, range]  # the positions of the tokens that each request runs in a step


class Scheduler:
    """First come, first served. A request must fit the pool when it has that to itself."""

    def __init__(self, pages: int, step_tokens: int) -> None:
        self.requests: list[Request] = []  # the oldest first
        self.free_pages = list(range(pages))
        self.step_tokens = step_tokens

    def next_batch(self) -> Batch:
        """One token of each request that is answering, and then as much of the prompts as fits."""
        batch, budget = {}, self.step_tokens
        for place, request in enumerate(self.requests):
            end = min(len(request.tokens), request.cached + budget)
            if not budget or not self._grow(request, end, self.requests[place + 1 :]):
                break
            batch[request] = range(request.cached, end)
            budget -= end - request.cached
        return batch

    def finish(self, request: Request) -> None:
        self._release(request)
        self.requests.remove(request)

    def _grow(self, request: Request, length: int, younger: list[Request]) -> bool:
        """If pages run out, the youngest requests give theirs up, and are recomputed later."""
        needed = math.ceil(length / PAGE_SIZE) - len(request.pages)
        while len(self.free_pages) < needed:
            if not younger:
                return False
            self._release(younger.pop())
        request.pages += [self.free_pages.pop() for _ in range(needed)]
        return True

    def _release(self, request: Request) -> None:
        self.free_pages += request.pages
        request.pages, request.cached = [], 0


def run(llama: Llama, batch: Batch) -> list[int]:
    """Caches the batch's tokens, and predicts the one after each request's last."""
    integers = partial(torch.tensor, dtype=torch.int32, device=DEVICE)
    rows = [(request, position) for request, span in batch.items() for position in span]
    tokens = integers([request.tokens[position] for request, position in rows])
    seq_lens = integers([span.stop for span in batch.values()])
    width = max(len(request.pages) for request in batch)
    page_table = integers([each.pages + [-1] * (width - len(each.pages)) for each in batch])

    def attend_one_each(*arrays: torch.Tensor) -> torch.Tensor:
        """One launch rotates q and k, appends k and v to their page, and attends."""
        q, k, v, k_cache, v_cache = arrays
        return cubinet.decode_attention(
            q, k_cache, v_cache, seq_lens, page_table=page_table, new_k=k, new_v=v, **llama.rope
        )

    if len(rows) == len(batch):
        return list(llama.predict(tokens, attend_one_each).tolist())

    cu_q_lens = integers([0, *accumulate(map(len, batch.values()))])
    positions = integers([position for _, position in rows])
    slots = integers(
        [each.pages[at // PAGE_SIZE] * PAGE_SIZE + at % PAGE_SIZE for each, at in rows]
    )

    def attend_mixed(*arrays: torch.Tensor) -> torch.Tensor:
        """One call serves the prompts' chunks and the single tokens beside them."""
        q, k, v, k_cache, v_cache = arrays
        q, k = llama.rotate(q, k, positions)
        cubinet.append_kv(k_cache, v_cache, k, v, slots)
        return cubinet.prefill_attention(
            q, k_cache, v_cache, seq_lens, cu_q_lens=cu_q_lens, page_table=page_table
        )

    return list(llama.predict(tokens, attend_mixed, cu_q_lens[1:] - 1).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--new-tokens", type=int, default=64, help="the most of an answer")
    parser.add_argument("--step-tokens", type=int, default=256, help="the most of a step")
    parser.add_argument("--pages", type=int, default=512, help=f"of {PAGE_SIZE} tokens each")
    options = parser.parse_args()
    if min(options.new_tokens, options.step_tokens, options.pages) < 1:
        parser.error("--new-tokens, --step-tokens and --pages must be at least 1")

    tokenizer = AutoTokenizer.from_pretrained(options.model)

    def encode(prompt: str) -> list[int]:
        if not tokenizer.chat_template:
            return list(tokenizer.encode(prompt))
        chat = [{"role": "user", "content": prompt}]
        return list(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])

    arrivals = [Request(prompt, encode(prompt)) for prompt in options.prompts]
    longest = max(len(request.tokens) for request in arrivals) + options.new_tokens
    if not all(request.tokens for request in arrivals):
        parser.error("a prompt is empty")
    if longest > options.pages * PAGE_SIZE:
        parser.error(f"the longest request needs --pages {math.ceil(longest / PAGE_SIZE)}")
    llama = Llama(options.model, options.pages, longest, DEVICE)
    ends = llama.model.generation_config.eos_token_id  # one token, a list of them, or None
    ends = ends if isinstance(ends, list) else [ends]

    scheduler = Scheduler(options.pages, options.step_tokens)
    while arrivals or scheduler.requests:
        if arrivals:
            scheduler.requests.append(arrivals.pop(0))
        batch = scheduler.next_batch()
        for (request, span), token in zip(batch.items(), run(llama, batch), strict=True):
            request.cached = span.stop
            if request.cached < len(request.tokens):
                continue  # its prompt has more chunks
            request.tokens.append(token)
            request.answered += 1
            if token in ends or request.answered == options.new_tokens:
                scheduler.finish(request)
                answer = request.tokens[-request.answered :]
                text = tokenizer.decode(answer, skip_special_tokens=True)
                print(f"{request.prompt!r}: {text!r}", flush=True)


if __name__ == "__main__":
    main()
