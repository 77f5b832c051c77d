"""A plug-in arbiter: of rival numbers the lowest wins, and all else goes to a person."""

from mwa import Ruling, arbiter


@arbiter(name="thrifty")
def thrifty(case):
    if all(type(rival.value) in (int, float) for rival in case.rivals):
        lowest = min(case.rivals, key=lambda rival: rival.value)
        return Ruling(lowest, confidence=0.9, reason="it is the lowest offer")
    return None


thrifty.connect()
print("Judging conflicts until Ctrl-C", flush=True)
thrifty.run()
