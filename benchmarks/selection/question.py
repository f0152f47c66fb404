"""Selection for a question: whether it finds a planted process among slower decoys, and its cost.

OMP_NUM_THREADS=1 python benchmarks/selection/question.py
"""

from itertools import pairwise
from time import process_time

import numpy as np
from synthetic import planted_question

from adaptive_fs import LaplacianGA
from adaptive_fs.builtin.selectors import LaplacianSearch
from adaptive_fs.selection.problem import Contrast, SelectionProblem

TRIALS, GMRQ_TRIALS, WALKERS, EPOCHS = 20, 3, 16, 10

print("| Planted process | Score | All three chosen | And nothing else | Time |")
for kind in ("two-state", "diffusive"):
    for asked, trials in ((True, TRIALS), (False, GMRQ_TRIALS)):
        found, exact, seconds = 0, 0, []
        for seed in range(trials):
            arrays, states, planted = planted_question(np.random.default_rng(100 + seed), kind)
            selector = LaplacianGA(fall_back=False, random_state=seed, n_jobs=1)
            start = process_time()
            selector.fit(arrays, states=states if asked else None)
            seconds.append(process_time() - start)
            found += selector.support_[planted].all()
            exact += selector.get_support(indices=True).tolist() == planted
        print(
            f"| {kind} | {selector.score_name_} | {found} of {trials} | {exact} of {trials} "
            f"| {np.median(seconds):.1f} s |",
            flush=True,
        )

print("\n| Score | First epoch | Later epochs | Changes of choice |")
rng = np.random.default_rng(0)
arrays, states, _ = planted_question(rng, "diffusive", 800, 100, n_noise=477)
names, model = [f"x{i}" for i in range(520)], {"dim": 5, "n_clusters": 100, "n_timescales": 4}
for asked in (True, False):
    state, seconds, choices = {}, [], []
    for count in range(len(arrays) - WALKERS * EPOCHS, len(arrays) + 1, WALKERS):
        start, families = process_time(), np.arange(count) % WALKERS
        contrast = Contrast(arrays[:count], states[:count], [False] * count, families)
        problem = SelectionProblem(
            names,
            arrays[:count],
            rng=rng,
            state=state,
            lag=2,
            families=families,
            contrast=contrast if asked else None,
            **model,
        )
        choices.append(LaplacianSearch().select(problem))
        seconds.append(process_time() - start)
    print(
        f"| {problem.score_name} | {seconds[0]:.2f} s | {np.median(seconds[1:]):.2f} s "
        f"| {sum(a != b for a, b in pairwise(choices))} in {EPOCHS} epochs |",
        flush=True,
    )
