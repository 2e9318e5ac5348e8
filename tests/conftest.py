import gc
import os

# The tests run in parallel already, and BLAS threads that wait for each other only slow them down.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from hypothesis import HealthCheck, Phase, settings

gc.set_threshold(200_000, 50, 100)  # as the commands do

# No shrinking: an example may run Vela, and shrinking a failure would take longer than CI has.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
