"""The config of a chaos run."""

from tests.parts.gateway import on
from tests.parts.plugin import parrots
from tests.soak.traffic import LOCAL

SERVER = {"memory_budget": 250, "keep_alive": 0.2, "client_timeout": 4}
LIMITS = {"concurrent": 6, "requests_per_minute": 10**6, "tokens_per_minute": 10**9}
KEYS = [
    {"name": "ops", "key": "ops-secret", "admin": True},
    {"name": "team", "key": "team-secret"},
    {"name": "capped", "key": "capped-secret", "limits": LIMITS},
]
TEAM = KEYS[1]


def fleet(engines, changed=()):
    """The models. A reload replaces those that join or leave `changed`, and preloads the former."""
    quick = {"silence": 2, "queue_timeout": 5, "api_key": "upstream-secret"}
    models = {
        "chat": on(*engines[:3], fallbacks=["small", "spare"], queue_size=12, **quick),
        "small": on(engines[3], context_length=4, **quick),  # No prompt fits.
        "spare": on(*engines[3:5], **quick),
        "upstream": on(*engines[5:7], adapter="openai", slots=3, **quick),
        "steady": on(engines[7]),  # Its engine meets no mishap, and takes images.
        "isolated": {"adapter": "child", "device": ["cpu", "cpu"], "memory": 2},
        **parrots(LOCAL[0]),
        **parrots(LOCAL[1], queue_size=1),
        **parrots(LOCAL[2], ttl=0.05),
    }
    for name, model in models.items():
        model["context_length"] = model.get("context_length", 4000) + (name in changed)
        model["preload"] = name in changed
    return models
