"""What is learnt about an object while it is tracked: its surface, keyframes, colours and box."""

from geodtm.mapping.model import ObjectModel
from geodtm.mapping.settings import MappingSettings, RegistrationSettings

__all__ = ["MappingSettings", "ObjectModel", "RegistrationSettings"]
