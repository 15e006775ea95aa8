"""What a user can say about logs. The command's options are made from these fields."""

from typing import Literal

from pydantic import Field

from dreamray.core.settings import Settings

NONE = "none"


class LogOptions(Settings):
    obs: str | None = None
    """the observation's columns or arrays, as in x,y,joint_*"""
    next_obs: str | None = None
    """those of the observation after the step, or none"""
    action: str | None = None
    """those of the action, or none"""
    reward: str | None = None
    """the reward's column, or none"""
    terminated: str | None = None
    """the column that marks a true ending, or none"""
    truncated: str | None = None
    """the column that marks a time limit, or none"""
    done: str | None = None
    """the column that marks either, or none"""
    episode: str | None = None
    """the column that tells episodes apart, or none"""
    step: str | None = None
    """the column that counts steps, which shows missing rows, or none"""
    time: str | None = None
    """the column of times, or those of a date and a clock time, or none; it makes a table with no episodes one log"""
    period: str | None = None
    """the time from one step of that log to the next, as in 15min; default: as it was sampled"""
    tag: str | None = None
    """the column that names what a row holds, if the log has a row for each time and tag"""
    value: str | None = None
    """the column of that log's values"""
    exogenous: str | None = None
    """the observation's columns that no action affects, such as the weather"""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """the order of day, month and year, where a date such as 01/02/2024 leaves it open"""
    labels: str | None = None
    """labels for codec.losses, one for each name or pattern, as in basin,angle_*"""
    done_means: Literal["terminated", "truncated"] | None = None
    """what a lone done column marks"""
    time_limit: int | None = Field(None, ge=1)
    """the steps after which an ending is the time limit's"""
    gaps: Literal["refuse", "split"] = "refuse"
    """at a blank, a NaN or a missing row: stop, or drop the row and begin a new episode"""
    layout: Literal["steps", "rlds", "dreamer"] | None = None
    """a row's action is taken in its observation (steps); the same, but an episode's last row only ends it (rlds); or
    the action led to the observation (dreamer)"""
    columns: str | None = None
    """the names of all columns, for a table without a header"""
    decimal: Literal[".", ","] | None = None
    """the decimal mark, where the table leaves it open"""
    encoding: str = "utf-8"
    """of a table that is not UTF-8, as in utf-16 or cp1252"""
