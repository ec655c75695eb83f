"""Put a hypothesis to the test as a plain function: a learner that forgets.

python eval/own_function.py [KEY=VALUE ...]
"""

import sys

import numpy as np

import ginc

world = ginc.load_world("small")
MEMORY = 4


def short_memory(tokens: np.ndarray) -> np.ndarray:
    """Exact inference on the last few tokens alone: (sequence, position) to log-probabilities."""
    answers = [
        ginc.infer(world, tokens[:, max(0, end - MEMORY) : end], positions=[-1]).log_next_token()
        for end in range(1, tokens.shape[1] + 1)
    ]
    return np.concatenate(answers, axis=1)


table = ginc.study("bayes", short_memory, "prompts.n_prompts=500", sys.argv[1:], world=world)
verdicts = table[table["verdict"].notna()]
columns = ["metric", "level", "variant", "value", "reference", "margin", "verdict"]
print(verdicts[columns].to_string(index=False, na_rep="", float_format="{:.3f}".format))
