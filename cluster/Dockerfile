# One image for the scheduler, the workers and the job. From the repository's root:
#     docker build -f cluster/Dockerfile -t registry.example.com/dist-lp:0.2.0 .
# Its Python must be the client's. For another, add --build-arg PYTHON=3.11.
ARG PYTHON=3.12
FROM python:${PYTHON}-slim
COPY pyproject.toml README.md /source/
COPY dist_lp /source/dist_lp
RUN pip install --no-cache-dir '/source[text]' && useradd --create-home --uid 1000 runner
# The kernels suit the processor that builds the image. Another kind compiles its own at first use.
RUN dist-lp compile
USER 1000
WORKDIR /home/runner
