"""The README of each model in a study."""

import re
from collections.abc import Collection
from pathlib import Path

import jinja2
import yaml

from infotune.config import describe, show_score
from infotune.models.description import Description
from infotune.predictor.folder import read_description
from infotune.reports.content.answers import member_title, members_caption
from infotune.reports.content.tables import members_table
from infotune.reports.content.verdicts import listed
from infotune.reports.data.fairness import layers_in_words
from infotune.reports.data.results import metric_in_words, result_of
from infotune.reports.data.shipped import Shipped
from infotune.reports.formats import escaping
from infotune.scoring.kinds import kind_of
from infotune.study.folder import Study
from infotune.study.own_files import write_own

_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?", re.ASCII)


def hub_metadata(backbone: str) -> dict[str, object]:
    front: dict[str, object] = {"library_name": "transformers", "tags": ["infotune"]}
    return front | ({"base_model": backbone} if _HUB_NAME.fullmatch(backbone) else {})


def write_model_cards(study: Study, only: Collection[str] | None = None) -> None:
    for task, model in study.models_to_use().items():
        for objective in model.objectives if only is None or task in only else []:
            if (folder := study.model_folder(task, objective)).is_dir():
                card = _card(Shipped(study, model), read_description(folder))
                write_own(folder, {"README.md": card.encode()}, study.path)


def _card(shipped: Shipped, about: Description) -> str:
    study, model, front = shipped.study, shipped.model, hub_metadata(about.backbone)
    arms = {arm.objective: arm for arm in study.plan.arms if arm.task == about.task}
    is_ensemble = about.seed is None
    arm = arms[next(iter(model.exported or arms)) if is_ensemble else about.objective]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(escaping.__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        text=escaping.markdown, code=escaping.markdown_code, score=show_score
    )
    return environment.get_template("model_card.md").render(
        about=about,
        task=study.plan.tasks[about.task],
        kind=kind_of(about.target),
        front=yaml.safe_dump(front),
        backbone=front.get("base_model", "A local encoder"),
        shipped=shipped if about.objective == model.objective else None,
        tested=model if is_ensemble else study.runs[f"{arm.key}/seed-{about.seed}"],
        result=result_of(study, arm),
        metric=metric_in_words(about.target.metrics),
        members=listed(
            [member_title(model, c.name) for c in model.contributions if c.weight] or [""]
        ),
        members_table=escaping.markdown_table(*members_table(model)),
        members_caption=members_caption(model),
        layers=layers_in_words(arm),
        settings=describe(about.settings),
        head=_head_in_words(about, is_own=bool(arm.code)),
    )


def _head_in_words(about: Description, is_own: bool) -> str:
    shared, settings = about.shared_settings, about.settings
    steps = ["reads the last hidden state of the first token"]
    if shared.pooling == "mean":
        steps = ["reads the mean of the tokens' last hidden states"]
    if about.markers:
        steps = [f"{steps[0]} between the markers, which the encoder itself must not be given"]
    steps += ["their mean over a row's windows"] * (shared.windows != 1)
    if shared.native_head:
        steps.append("its family's dense layer and activation (`native.*`)")
    if about.head_code:
        return ", then ".join([*steps, "the head whose code is in `infotune.json`."])
    # Only a built-in objective's settings of these names say anything about its head.
    gaussian = {} if is_own else {n: settings[n] for n in ("normalize", "latent") if n in settings}
    if not gaussian and shared.pooling == "first" and not shared.native_head:
        steps.append("a ReLU")
    steps += ["a scaling to length 1"] * bool(gaussian.get("normalize"))
    layers = ["`mean`", "`decoder`"][: 1 + ("latent" in gaussian)] if gaussian else ["`linear`"]
    return ", then ".join([*steps, *(f"the linear layer {name}" for name in layers)]) + "."
