"""Collectives and messages on NumPy arrays, and on anything with DLPack or the buffer protocol.

with tutti.init() as world:
    world.allreduce(array)
"""

from tutti._arrays import Array
from tutti._collectives import Op
from tutti._launch import init
from tutti._request import Error, Received, Request
from tutti._team import Team

__all__ = ["Array", "Error", "Op", "Received", "Request", "Team", "init"]
