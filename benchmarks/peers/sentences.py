"""Embeddings of texts by a small sentence model, which is downloaded from the Hugging Face Hub."""

import numpy as np

from benchmarks.peers import isolated

MODEL, WEIGHTS = "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"
TOKENS = 128  # of a text, after which it is cut off
_BATCH = 16


@isolated("numpy", "onnxruntime", "tokenizers==0.22.1", "huggingface_hub")
def save_embeddings(texts, file):
    """(N, 384), each the mean of its tokens' and of length 1."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(TOKENS)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, WEIGHTS), options)
    tokens, vectors = [tokenizer.encode(each).ids for each in texts], np.zeros((len(texts), 384), np.float32)
    lengths = np.array([len(each) for each in tokens])
    for length in np.unique(lengths):  # A batch of one length needs no padding.
        alike = np.flatnonzero(lengths == length)
        for rows in np.array_split(alike, len(alike) // _BATCH + 1):
            ids = np.array([tokens[row] for row in rows])
            inputs = {"input_ids": ids, "attention_mask": 1 + 0 * ids, "token_type_ids": 0 * ids}
            vectors[rows] = model.run(None, inputs)[0].mean(axis=1)
    np.save(file, vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
