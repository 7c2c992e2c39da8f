"""Whisper-tiny's word errors on noisy and denoised speech, against its own transcripts of the clean speech.

Needs HOPLINE_TEST_DATA, torch, transformers and jiwer. Arguments name the sets to run.
"""

import os
import sys
from pathlib import Path

import jiwer
import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor, logging

from hopline_dsp import load
from training.scoring import read_pairs
from training.talkers import read_calls

MODEL = "openai/whisper-tiny"
# Whisper always encodes 30 s, so VoiceBank's short sentences are denoised singly but transcribed four at a time.
SETS = {"voicebank": 4, "dns": 1}
DEFAULT_DB = {name: load(name).params_type().attenuation_limit_db for name in ("denoise", "isolate")}


def main():
    logging.set_verbosity_error()
    processor, model = WhisperProcessor.from_pretrained(MODEL), WhisperForConditionalGeneration.from_pretrained(MODEL)

    @torch.no_grad()
    def transcribe(recordings, together):
        joined = [np.concatenate(recordings[start : start + together]) for start in range(0, len(recordings), together)]
        texts = []
        for start in range(0, len(joined), 10):
            features = processor(joined[start : start + 10], sampling_rate=16000, return_tensors="pt").input_features
            tokens = model.generate(features, language="en", task="transcribe", max_new_tokens=128)
            texts += processor.batch_decode(tokens, skip_special_tokens=True)
        return [processor.tokenizer.normalize(text) for text in texts]

    def report(name, pairs, together, trials):
        reference = transcribe([pair.clean for pair in pairs], together)
        print(f"{name}, {sum(len(text.split()) for text in reference)} words")
        for pipeline, limit in [("denoise", 0), *trials]:
            audio = [load(pipeline).process(pair.noisy, pair.rate, attenuation_limit_db=limit) for pair in pairs]
            errors = jiwer.wer(reference, transcribe(audio, together))
            print(f"  {f'{pipeline}, limit {limit:g} dB' if limit else 'noisy':24}{errors:6.1%}", flush=True)

    folder = Path(os.environ["HOPLINE_TEST_DATA"], "eval")
    for name in sys.argv[1:] or ["talkers", *SETS]:
        if name == "talkers":
            report(name, read_calls(folder / name)["other"], 1, DEFAULT_DB.items())
        else:
            report(name, read_pairs(folder / name), SETS[name], [("denoise", 6), ("denoise", DEFAULT_DB["denoise"])])


if __name__ == "__main__":
    main()
