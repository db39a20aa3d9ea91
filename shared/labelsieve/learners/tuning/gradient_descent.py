"""Fine-tuning a sentence model with PyTorch. This module needs the `torch` extra, and `torch_jobs` runs it.

The model is trained by cross-entropy through a cosine head that starts at the means of the classes. The head
is then thrown away, and the committee learns from the tuned vectors as it does from frozen ones.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from sentence_transformers.sentence_transformer import modules
from torch.nn import functional

from labelsieve.features.conversion import embed, library_model, sentence_files, token_windows
from labelsieve.features.model_files import GRAPH

EPOCHS, MIN_STEPS = 2, 100
MAX_TOKENS = 3_000_000
"""Training stops after about this many tokens, which bounds its time however many labels there are."""
BATCH, BATCH_TOKENS = 32, 4096
"""The most texts in a step, and the most tokens, which bounds the memory for long texts."""
MAX_WINDOWS = 4
"""A longer text is trained on this many of its windows, drawn anew in each epoch."""
RATE, RATE_WIDTH = 1e-4, 384
"""The learning rate for a model of this width. A wider model needs a lower one."""
HEAD_RATE, WARM_UP = 1e-3, 0.1
LOGIT_SCALE, LABEL_SMOOTHING = 10.0, 0.1
HEAD_SAMPLE = 500
"""From about this many texts the classes' means are estimated."""
SORTED_BATCHES = 16
"""This many batches are sorted by length together, so that little work goes on padding."""

Text = list[list[int]]
"""A text's windows of tokens."""


def tune(
    source: str, prompt: str, texts: list[str], labels: list[int], weights: list[float], seed: int
) -> dict[str, bytes]:
    """Tune a model on these weighted labels, and return its files as ONNX."""
    model = tuned_model(source, prompt, texts, labels, weights, seed)
    # Half precision halves what is stored and sent to the scorers, which still compute in full precision.
    files = sentence_files(model.half().float(), source, prompt)
    return files | {GRAPH: _stored_in_half_precision(files[GRAPH])}


def tuned_model(
    source: str, prompt: str, texts: list[str], labels: list[int], weights: list[float], seed: int
) -> Any:
    torch.manual_seed(seed)
    rng, model = np.random.default_rng(seed), library_model(source)
    windows = token_windows(model, source, prompt)[0]
    tokens, skipped = list(map(windows.of, texts)), windows.head if prompt else 0
    targets = torch.tensor(np.unique(labels, return_inverse=True)[1], device=model.device)
    beliefs = torch.tensor(weights, device=model.device) / np.mean(weights)

    def vectors(rows: Sequence[int]) -> Any:
        return _vectors(model, [tokens[row] for row in rows], skipped, rng)

    # It stays in this mode, without dropout, which takes a third of the time on a CPU.
    model.eval()
    with torch.no_grad():
        # Every class is in the sample, however rare it is.
        each = math.ceil(HEAD_SAMPLE / len(set(labels)))
        sample = [rng.permutation(np.flatnonzero(np.equal(labels, n)))[:each] for n in set(labels)]
        batches = list(_batches(tokens, np.concatenate(sample), rng))
        rows, found = np.concatenate(batches), torch.cat(list(map(vectors, batches)))
        centre = found.mean(dim=0)
        sums = torch.zeros(len(sample), found.shape[1], device=model.device)
        sums.index_add_(0, targets[rows], (found - centre) * beliefs[rows, None])
    head = torch.nn.Parameter(functional.normalize(sums))

    # The word embeddings stay, so that words which the labelled texts lack keep their place among the rest.
    embeddings = model[0].auto_model.get_input_embeddings().requires_grad_(False)
    body = [parameter for parameter in model.parameters() if parameter.requires_grad]
    rate = RATE * min(1, RATE_WIDTH / embeddings.embedding_dim)
    optimiser = torch.optim.AdamW(
        [{"params": body, "lr": rate}, {"params": [head], "lr": HEAD_RATE}], fused=True
    )
    steps = _steps(tokens, rng)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser,
        lambda step: min((step + 1) / (WARM_UP * len(steps)), (1 - step / len(steps)) / (1 - WARM_UP)),
    )
    for rows in steps:
        logits = LOGIT_SCALE * functional.normalize(vectors(rows) - centre) @ functional.normalize(head).T
        losses = functional.cross_entropy(
            logits, targets[rows], reduction="none", label_smoothing=LABEL_SMOOTHING
        )
        (losses * beliefs[rows]).mean().backward()
        torch.nn.utils.clip_grad_norm_(body, 1.0, foreach=True)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    # The head saw the vectors from their centre, so the tuned model gives them that way too.
    width = len(centre)
    centring = modules.Dense(width, width, True, torch.nn.Identity(), torch.eye(width), -centre.cpu())
    return model.cpu().append(modules.Normalize()).append(centring)


def _vectors(model: Any, texts: list[Text], skipped: int, rng: np.random.Generator) -> Any:
    """Each text's vector of length 1, from the mean of its windows' vectors."""
    drawn = [
        (row, text[n]) for row, text in enumerate(texts) for n in rng.permutation(len(text))[:MAX_WINDOWS]
    ]
    windows = [torch.tensor(window) for _, window in drawn]
    ids, mask = (
        torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=padding).to(model.device)
        for rows, padding in (
            (windows, model.tokenizer.pad_token_id or 0),
            (list(map(torch.ones_like, windows)), 0),
        )
    )
    with torch.autocast(model.device.type, torch.bfloat16, enabled=has_bfloat16(model.device.type)):
        found = functional.normalize(embed(model, ids, mask, skipped).float())
    owners = torch.tensor([row for row, _ in drawn], device=model.device)
    return functional.normalize(found.new_zeros(len(texts), found.shape[1]).index_add(0, owners, found))


def has_bfloat16(device: str) -> bool:
    """Whether the hardware computes in bfloat16. Where it would be emulated, full precision is faster."""
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device == "cpu" and bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def _size(text: Text) -> int:
    return len(text[0]) * min(len(text), MAX_WINDOWS)


def _steps(tokens: list[Text], rng: np.random.Generator) -> list[Any]:
    """The rows of each step of training."""
    steps: list[Any] = []
    epochs = 0
    while epochs < EPOCHS or len(steps) < MIN_STEPS:
        steps += _batches(tokens, rng.permutation(len(tokens)), rng)
        epochs += 1
    spent = np.cumsum([sum(_size(tokens[row]) for row in rows) for rows in steps])
    return steps[: np.searchsorted(spent, MAX_TOKENS) + 1]


def _batches(tokens: list[Text], rows: Any, rng: np.random.Generator) -> Iterator[Any]:
    batches: list[list[int]] = []
    for start in range(0, len(rows), SORTED_BATCHES * BATCH):
        batches.append([])
        for row in sorted(rows[start : start + SORTED_BATCHES * BATCH], key=lambda row: _size(tokens[row])):
            if len(batches[-1]) == BATCH or len(batches[-1]) * _size(tokens[row]) >= BATCH_TOKENS:
                batches.append([])
            batches[-1].append(row)
    return (np.array(batches[number]) for number in rng.permutation(len(batches)))


def _stored_in_half_precision(graph: bytes) -> bytes:
    """Store a graph's matrices in 16 bits. ONNX Runtime widens them again, once, as it loads the graph."""
    model, casts = onnx.load_from_string(graph), []
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) == 2:
            name, narrow = tensor.name, onnx.numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(narrow, f"{name}/half"))
            casts.append(onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    nodes = [*casts, *model.graph.node]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return bytes(model.SerializeToString())
