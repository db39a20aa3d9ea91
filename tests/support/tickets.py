"""Made-up tickets whose team follows from one word and one number, beside fields that mean nothing."""

from datetime import datetime, timedelta

import numpy as np

FILLER = ("hello", "please", "today", "again", "thanks", "account", "help", "my", "the", "urgent")


def tickets(count, seed=0):
    """An amount over 500 goes to "fraud". Otherwise "refund" goes to "billing", and "crash" to "bug"."""
    rng, rows, teams = np.random.default_rng(seed), [], []
    for _ in range(count):
        word, is_large = str(rng.choice(["refund", "crash"])), rng.random() < 0.3
        rows.append(
            {
                "body": " ".join(rng.permutation([word, *rng.choice(FILLER, 4)])),
                "amount": round(rng.uniform(800, 999) if is_large else rng.uniform(1, 200), 2),
                "plan": None if rng.random() < 0.2 else str(rng.choice(["free", "pro"])),
                "opened": datetime(2024, 1, 1) + timedelta(hours=int(rng.integers(24 * 10))),
            }
        )
        teams.append("fraud" if is_large else "billing" if word == "refund" else "bug")
    return rows, teams
