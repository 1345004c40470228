"""Generates text with a language model that has a key-value cache.

    python examples/generate.py model.onnx tokenizer.json "The best way to cook mushrooms is"

It needs `pip install "tokenizers<1"`. `porcini quantize --mode weights --bits 4` makes a model faster.
"""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import porcini


def generate(decoder: porcini.Decoder, prompt: Sequence[int]) -> Iterator[int]:
    """The likeliest next token, again and again."""
    wanted, tokens = {info.name for info in decoder.inputs}, prompt
    while True:
        total = decoder.length + len(tokens)
        inputs = {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(decoder.length, total, dtype=np.int64)[None],
        }
        logits = decoder.step({name: inputs[name] for name in wanted & inputs.keys()})["logits"]
        tokens = [int(logits[0, -1].argmax())]
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("tokenizer")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    arguments = parser.parse_args()

    tokenizer, decoder = Tokenizer.from_file(arguments.tokenizer), porcini.load(arguments.model).decoder()
    ends = {index for index, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    prompt, stream = tokenizer.encode(arguments.prompt).ids, DecodeStream()
    if not prompt:
        parser.error("the prompt is empty")
    for token in prompt:
        print(stream.step(tokenizer, token) or "", end="")

    start, count = time.perf_counter(), 0
    for token in takewhile(lambda token: token not in ends, islice(generate(decoder, prompt), arguments.tokens)):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
        count += 1
    print()
    print(f"{count} tokens, at {count / (time.perf_counter() - start):.0f} a second", file=sys.stderr)


if __name__ == "__main__":
    main()
