# The example agents of the compose profile `examples`. Build it from the repository's root.
FROM python:3.12.11-slim-bookworm
WORKDIR /source
COPY sdk/python sdk/python
RUN pip install --no-cache-dir ./sdk/python
COPY harness_maps harness_maps
COPY examples/openclaw_team examples/openclaw_team
# The owner of the server's connection file.
USER 7474:7474
CMD ["python", "-u", "examples/openclaw_team/team.py"]
