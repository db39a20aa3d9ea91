"""Real Kafka, Redis, Prometheus and labelsieve's services as local processes, without Docker."""

from .errors import StackError
from .kafka import Kafka, KafkaSecurity
from .ports import free_port
from .process import Process
from .prometheus import Prometheus, Sample
from .redis import Redis
from .service import Service
from .stack import Stack

__all__ = [
    "Kafka",
    "KafkaSecurity",
    "Process",
    "Prometheus",
    "Redis",
    "Sample",
    "Service",
    "Stack",
    "StackError",
    "free_port",
]
