# The server's processes: web, workers and beat. Agents run on the GPU nodes themselves.
FROM python:3.11-slim

# The networks are small and run on the CPU, whose build of torch is gigabytes smaller.
RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch==2.13.0

COPY . /source
RUN pip install --no-cache-dir /source/agents /source \
    && useradd --system --create-home --home-dir /var/lib/gogh gogh

USER gogh
ENV GOGH_HOME=/var/lib/gogh
EXPOSE 8000
ENTRYPOINT ["gogh-server"]
CMD ["web", "--bind", "0.0.0.0:8000"]
