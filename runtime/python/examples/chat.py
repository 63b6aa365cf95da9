"""Chats with a language model, and prints each reply as it is made.

Usage: chat.py MODEL.onnx [--tokenizer FOLDER]. It needs `pip install transformers jinja2`, but no
PyTorch. Each line of the input is a turn.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

import tenon


class Decoder:
    """A model, and the tokens that its key-value cache holds."""

    def __init__(self, model: Path, capacity: int) -> None:
        self.session = tenon.Session(model, kv_cache=capacity, logits_to_keep=1)
        self.capacity = capacity
        self.input_names = [port.name for port in self.session.get_inputs()]
        self.tokens: list[int] = []

    def generate(self, prompt: list[int]) -> Iterator[int]:
        """The likeliest tokens after `prompt`, until the cache is full."""
        # A chat template may rewrite earlier turns, so only the common prefix is of use. The last
        # token is fed in any case, since its logits are needed.
        kept = 0
        while kept < min(len(self.tokens), len(prompt) - 1) and self.tokens[kept] == prompt[kept]:
            kept += 1
        self.session.truncate_cache(kept)
        del self.tokens[kept:]
        new = prompt[kept:]
        while len(self.tokens) + len(new) <= self.capacity:
            new = [self.step(new)]
            yield new[0]

    def step(self, new: list[int]) -> int:
        start, end = len(self.tokens), len(self.tokens) + len(new)
        feed = {
            "input_ids": np.array([new]),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[np.newaxis],
        }
        [logits] = self.session.run(["logits"], {name: feed[name] for name in self.input_names})
        self.tokens += new
        return int(logits[0, -1].argmax())


def main() -> None:
    parser = argparse.ArgumentParser(description="Chats with a language model.")
    parser.add_argument("model", type=Path, help="an ONNX decoder with past and present ports")
    parser.add_argument("--tokenizer", help="its folder or name [default: the model's folder]")
    parser.add_argument("--capacity", type=int, default=4096, help="the most tokens of a chat")
    parser.add_argument("--reply", type=int, default=512, help="the most tokens of a reply")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.tokenizer or arguments.model.parent)
    decoder = Decoder(arguments.model, arguments.capacity)
    messages = []
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=False
        )
        reply: list[int] = []
        shown = ""
        for token in decoder.generate(prompt):
            if token == tokenizer.eos_token_id:
                break
            reply.append(token)
            # A character may take several tokens, and is shown once it is whole.
            text = tokenizer.decode(reply).rstrip("\N{REPLACEMENT CHARACTER}")
            print(text[len(shown) :], end="", flush=True)
            shown = text
            if len(reply) == arguments.reply:
                break
        else:
            sys.exit(f"\nThe chat has outgrown {arguments.capacity} tokens; raise --capacity.")
        print(flush=True)
        messages.append({"role": "assistant", "content": shown})


if __name__ == "__main__":
    main()
