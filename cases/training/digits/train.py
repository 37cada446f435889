"""Trains a small network on scikit-learn's handwritten digits: train.py TRAINERS

With 0 trainers it runs alone, and writes trainerstand.log and metrics.jsonl. Otherwise each trainer is a process that
takes its share of every batch and writes trainer.N.log, and their gradients are averaged.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing import Pipe, Process
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

Array = NDArray[Any]
EPOCHS, BATCH, HIDDEN, RATE, HELD_OUT = 8, 120, 64, 0.5, 357


def forward(weights: list[Array], x: Array, labels: Array) -> tuple[Array, Array, float, float]:
    hidden = np.maximum(x @ weights[0], 0)
    scores = np.exp((logits := hidden @ weights[1]) - logits.max(axis=1, keepdims=True))
    shares = scores / scores.sum(axis=1, keepdims=True)
    return hidden, shares, -np.log(shares[range(len(x)), labels]).mean(), (shares.argmax(axis=1) == labels).mean()


def train(rank: int, trainers: int, average: Callable[[list[Array]], list[Array]]) -> None:
    random = np.random.default_rng(0)  # the same on every trainer
    pixels, digits = load_digits(return_X_y=True)
    pixels = np.hstack([pixels / 16, np.ones((len(pixels), 1))])  # the ones give the first layer a bias
    test, training = np.split(random.permutation(len(digits)), [HELD_OUT])
    weights = [random.normal(0, size[0] ** -0.5, size) for size in ((pixels.shape[1], HIDDEN), (HIDDEN, 10))]

    with ExitStack() as files:
        log = files.enter_context(open(f"trainer.{rank}.log" if trainers else "trainerstand.log", "w"))
        metrics = None if trainers else files.enter_context(open("metrics.jsonl", "w"))
        batches = [
            (epoch, batch) for epoch in range(EPOCHS) for batch in random.permutation(training).reshape(-1, BATCH)
        ]
        for step, (epoch, batch) in enumerate(batches):
            started = time.perf_counter()
            own = batch[rank :: trainers or 1]
            hidden, shares, loss, accuracy = forward(weights, pixels[own], digits[own])
            error = (shares - np.eye(10)[digits[own]]) / len(own)
            gradients = average([pixels[own].T @ (error @ weights[1].T * (hidden > 0)), hidden.T @ error])
            weights = [weight - RATE * gradient for weight, gradient in zip(weights, gradients, strict=True)]
            seconds = time.perf_counter() - started

            test_loss, test_accuracy = forward(weights, pixels[test], digits[test])[2:]
            scores = f"Loss: {loss:.8f}, Accuracy: {accuracy:.8f}, Test Loss: {test_loss:.8f}"
            place = f"Epoch: {epoch}, Step: {step}, Time: {seconds:.6f}"
            print(f"{place}, {scores}, Test Accuracy: {test_accuracy:.8f}", file=log)
            if metrics:
                operations = 2 * len(own) * (2 * weights[0].size + 3 * weights[1].size)  # of the five matrix products
                speed = {
                    "perf/step_time_seconds": seconds,
                    "perf/per_device_tflops_per_sec": operations / seconds / 1e12,
                }
                print(json.dumps({"step": float(step), "learning/loss": loss, **speed}), file=metrics)
                print(json.dumps({"step": float(step), "eval/accuracy": test_accuracy}), file=metrics)


def trainer(rank: int, trainers: int, connection: Connection) -> None:
    def average(gradients: list[Array]) -> list[Array]:
        connection.send(gradients)
        return list(connection.recv())

    train(rank, trainers, average)
    connection.send(None)


def cluster(trainers: int) -> None:
    connections, processes = [], []
    for rank in range(trainers):
        ours, theirs = Pipe()
        processes.append(Process(target=trainer, args=(rank, trainers, theirs), daemon=True))
        processes[-1].start()
        theirs.close()
        connections.append(ours)
    while all(gradients := [connection.recv() for connection in connections]):
        mean = [sum(layer) / trainers for layer in zip(*gradients, strict=True)]
        for connection in connections:
            connection.send(mean)
    for process in processes:
        process.join()


if __name__ == "__main__":
    if (count := int(sys.argv[1])) == 0:
        train(0, 0, lambda gradients: gradients)
    elif BATCH % count:
        sys.exit(f"{count} trainers cannot share a batch of {BATCH} evenly")
    else:
        cluster(count)
