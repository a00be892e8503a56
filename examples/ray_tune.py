"""CIFM under Ray Tune's own searcher, scheduler and MLflow logger: python examples/ray_tune.py"""

from pathlib import Path

from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

import infotune

runs = Path("runs").resolve()
runs.mkdir(exist_ok=True)

tuner = tune.Tuner(
    infotune.trainable(task="demo", objective="cifm", preset="cpu", settings={"batch_size": 16}),
    param_space=infotune.search_space("cifm"),
    tune_config=tune.TuneConfig(
        metric="best_score",
        mode="max",
        search_alg=OptunaSearch(seed=0),
        scheduler=ASHAScheduler(grace_period=2, reduction_factor=2),
        num_samples=8,
        reuse_actors=True,
    ),
    run_config=tune.RunConfig(
        storage_path=str(runs / "tune"),
        # A trial whose worker dies goes on from its latest checkpoint.
        checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1, num_to_keep=1),
        failure_config=tune.FailureConfig(max_failures=2),
        callbacks=[MLflowLoggerCallback(f"sqlite:///{runs}/mlflow.db", experiment_name="tune")],
    ),
)
results = tuner.fit()
best = results.get_best_result()
print(results.get_dataframe()[["training_iteration", "best_score"]])
print("The best settings on validation:", best.config)
