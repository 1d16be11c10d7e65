"""Writes the manual's made-up sample data: `python docs/data/make.py`."""

import csv
import random
from pathlib import Path

HERE = Path(__file__).parent
AMINO_ACIDS, HYDROPHOBIC = "ACDEFGHIKLMNPQRSTVWY", "ACFILMVWY"

ITEMS = ["lamp", "kettle", "jacket", "desk", "blender", "backpack", "chair", "camera", "rug"]
OPENINGS = ["", "", "", "Hello. ", "Hi there. ", "Sorry to bother you. ", "This is urgent. "]
CLOSINGS = ["", "", "", " Thanks.", " Please help.", " I ordered last week.", " Any news?"]
REQUESTS = {
    "billing": [
        "I was charged twice for the {}.",
        "The invoice for my {} shows the wrong amount.",
        "My card was declined when I paid for the {}.",
        "Can I have a receipt for the {}?",
        "The discount on the {} is missing from my bill.",
        "Why is there an extra fee on my card?",
        "The {} arrived, but the price on the invoice is too high.",
        "I logged in and saw a payment that I did not make.",
    ],
    "delivery": [
        "My {} has not arrived.",
        "Where is the parcel with my {}?",
        "The courier left the {} at the wrong address.",
        "The tracking page for my {} has not changed in days.",
        "When will you ship the {}?",
        "Can the parcel come on Friday instead?",
        "I paid for express shipping, and the {} is late.",
        "My account says delivered, but there is no parcel.",
    ],
    "login": [
        "I forgot my password.",
        "I cannot log in to order a {}.",
        "My account is locked.",
        "The link to reset my password has expired.",
        "The site signs me out whenever I open the page for the {}.",
        "How do I change the email address of my account?",
        "The code to sign in has not arrived.",
        "I cannot sign in to see my invoice.",
    ],
    "returns": [
        "I want to send the {} back.",
        "The {} is broken, so I would like a refund.",
        "Can I exchange the {} for another colour?",
        "How do I return the {}?",
        "The {} is too small, and I need a return label.",
        "I changed my mind about the {}.",
        "The parcel arrived with a damaged {}. Can you replace it?",
        "Will the refund for the {} go to my card?",
    ],
}


def tickets(rng: random.Random) -> list[tuple[str, str]]:
    """One in twenty gets a topic at random, so that no model is perfect."""
    topics: dict[str, str] = {}
    while len(topics) < 400:
        topic = rng.choice(list(REQUESTS))
        request = rng.choice(REQUESTS[topic]).format(rng.choice(ITEMS))
        text = rng.choice(OPENINGS) + request + rng.choice(CLOSINGS)
        topics[text] = rng.choice(list(REQUESTS)) if rng.random() < 0.05 else topic
    return list(topics.items())


def assay(rng: random.Random, sequence: str) -> list[tuple[str, float]]:
    """A change between a hydrophobic residue and another kind scores low."""
    return [
        (
            f"{old}{site}{new}",
            round(rng.gauss(-((old in HYDROPHOBIC) ^ (new in HYDROPHOBIC)), 0.3), 2),
        )
        for site, old in enumerate(sequence, 1)
        for new in rng.sample(AMINO_ACIDS.replace(old, ""), 2)
    ]


def write(path: Path, header: tuple[str, str], rows: list) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


if __name__ == "__main__":
    rng = random.Random(0)
    write(HERE / "tickets.csv", ("text", "label"), tickets(rng))
    for name in ("alpha", "beta", "gamma"):
        sequence = "M" + "".join(rng.choices(AMINO_ACIDS, k=19))
        write(HERE / f"assays/{name}.csv", ("mutant", "score"), assay(rng, sequence))
        (HERE / f"assays/{name}.fasta").write_text(f">{name}\n{sequence}\n")
