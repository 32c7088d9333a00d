# Its context is the folder that the archive of `make dist` unpacks to:
#   docker build -t stepbox -f packaging/Dockerfile .
FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tzdata && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 stepbox && install -d -o stepbox /data && install -d /policies
COPY stepbox /opt/stepbox/stepbox
COPY engines /opt/stepbox/engines
ENV PATH=/opt/stepbox:$PATH
USER 10001
VOLUME /data
EXPOSE 7420
ENTRYPOINT ["stepbox"]
CMD ["serve", "--policies", "/policies", "--data", "/data", "--listen", "0.0.0.0:7420"]
