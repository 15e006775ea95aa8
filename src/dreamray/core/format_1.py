"""Turning the settings that format 1 stored into today's."""

from typing import Any

_ONLY_FOR_CMA = {"hidden", "action_order", "population", "episodes", "generations", "sigma", "mean_rate", "task_rows"}


def upgrade_sections(table: dict[str, Any]) -> None:
    """In place. The table may be whole, or hold only what a user wrote."""
    dynamics, controller, dream = (table.setdefault(name, {}) for name in ("dynamics", "controller", "dream"))
    dynamics.setdefault("kind", "mdn_rnn")
    dynamics.pop("stray_ending", None)
    implied = "cma" if controller.keys() & _ONLY_FOR_CMA or controller.get("arena") == "real" else "ppo"
    controller["kind"] = str(controller.get("kind", implied)).lower().replace("actor_critic", "ppo")
    if "actor_critic" in controller:
        controller["ppo"] = controller.pop("actor_critic")
    horizon, replayed = dream.pop("horizon", None), dream.pop("replayed_starts", None)
    if controller["kind"] in ("cma", "rllib"):
        controller |= {} if horizon is None else {"horizon": horizon}
        controller |= {} if replayed is None else {"fresh_starts": round(1 - replayed, 12)}
    table.get("collect", {}).pop("most_steps", None)
    table.pop("version", None)


def upgrade_run(table: dict[str, Any]) -> None:
    """The same for a run's settings, which left out what had no limit."""
    upgrade_sections(table)
    table.setdefault("patience", 0)
    table.setdefault("evaluation", {}).setdefault("selection_steps", 0)
