# The server's processes: web, workers and beat. Agents run on the GPU nodes themselves.
FROM python:3.11-slim

# For a site with mirrors of PyPI and of PyTorch's index.
ARG PIP_INDEX_URL
ARG GOGH_TORCH_INDEX
ARG PIP_NO_CACHE_DIR=1

# The networks are small and run on the CPU, whose build of torch is gigabytes smaller.
COPY examples/torch_setup /source/examples/torch_setup
RUN PYTHONPATH=/source/examples python -B -m torch_setup.install

COPY . /source
RUN pip install /source/agents /source \
    && useradd --system --create-home --home-dir /var/lib/gogh gogh

USER gogh
ENV GOGH_HOME=/var/lib/gogh
EXPOSE 8000
ENTRYPOINT ["gogh-server"]
CMD ["web", "--bind", "0.0.0.0:8000"]
