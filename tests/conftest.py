import gc

from hypothesis import settings

# A busy machine is no failure, and a run gives the same verdict every time.
settings.register_profile("gogh", deadline=None, derandomize=True, database=None)
settings.load_profile("gogh")
gc.set_threshold(20_000)  # as in the server's processes
