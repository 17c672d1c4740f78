"""A seeded simulator of a core network's procedures, for scale and for what no lab recorded."""

from cellsight.storms.simulation.core import Core
from cellsight.storms.simulation.scenario import Scenario, load_scenario

__all__ = ["Core", "Scenario", "load_scenario"]
