"""Selection for benzamidine's binding to trypsin: held-out committor scores over random splits.

OMP_NUM_THREADS=1 python benchmarks/selection/binding.py DATA
"""

import sys
from pathlib import Path

import mdtraj as md
import numpy as np

from adaptive_fs.analysis.features import featurize
from adaptive_fs.builtin.featurizers import default_feature_tables
from adaptive_fs.hookspecs import FEATURIZER, SELECTOR
from adaptive_fs.kinetics.question import Question
from adaptive_fs.kinetics.sites import ligand_of
from adaptive_fs.registry import Registry
from adaptive_fs.workflows.select.data import Asked, FeatureFiles, ask
from adaptive_fs.workflows.select.evaluate import evaluate

SPLITS = 6
SETTINGS = {"lag": 1, "dim": 5, "n_clusters": 100, "n_timescales": 4, "stride": 1}
SETTINGS |= {"held_out": 0.3, "resamples": 0}

folder, registry = Path(sys.argv[1]) / "trajectories" / "trypsin-benzamidine", Registry()
topology, files = md.load_topology(folder / "topology.pdb"), sorted(folder.glob("*.xtc"))
featurizers = [registry.build(FEATURIZER, table) for table in default_feature_tables(topology)]
runs = [md.load(file, top=topology) for file in files]
features = [featurize(featurizers, run) for run in runs]
names, labels, arrays = list(features[0].names), [*map(str, files)], [f.values for f in features]
asked = ask(Question.of(names, ligand=ligand_of(runs[0])), FeatureFiles(names, labels, arrays))
print(f"{len(names)} features; from the structure: {', '.join(asked.found)}")

unaided = Asked(asked.words, asked.states, asked.cores, [])
# Under other names, distances are not taken as logarithms.
plain = [name.replace("distance(", "length(") for name in names]
selector = registry.build(SELECTOR, {"name": "laplacian-ga"})
print("| Selection | Chosen | With the ligand | Score | Random subsets | All features |")
for title, data in {
    "default": FeatureFiles(names, labels, arrays, asked),
    "from the data alone": FeatureFiles(names, labels, arrays, unaided),
    "the same, with no logarithms": FeatureFiles(plain, labels, arrays, unaided),
}.items():
    results = [evaluate(data, selector, SETTINGS | {"random_seed": s}, 1) for s in range(SPLITS)]
    sizes = [len(result.features) for result in results]
    ligand = sum("(ligand " in name for result in results for name in result.features)
    scores = np.array(
        [(r.held_out.subset, r.held_out.random_mean, r.held_out.all_features) for r in results]
    )
    cells = [f"{np.median(own):.0f} ({own.min():.0f} to {own.max():.0f})" for own in scores.T]
    print(
        f"| {title} | {min(sizes)} to {max(sizes)} | {ligand} of {sum(sizes)} "
        f"| {' | '.join(cells)} |",
        flush=True,
    )
