# docker compose up       a GPU node
# docker compose up cpu   a node with no GPU
name: kernelproof

x-node: &node
  # Loopback only. Before you publish this further, replace KERNELPROOF_INSECURE with TLS: see docs/deploy.md.
  ports: ["127.0.0.1:50051:50051"]
  volumes: ["kernel-cache:/var/cache/kernelproof"]
  restart: unless-stopped
  stop_grace_period: 70s # longer than --drain-seconds
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges"]

x-environment: &environment
  KERNELPROOF_INSECURE: "1" # the node listens on every interface of its container, but only loopback is published
  KERNELPROOF_TOKEN: # passed on, if the shell has it
  KERNELPROOF_HEALTH_PORT: "50052" # so that the health check still works under TLS

services:
  gpu:
    <<: *node
    image: kernelproof:cuda
    build: .
    environment:
      <<: *environment
      KERNELPROOF_DEVICE: cuda # fail to start rather than serve from the CPU
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

  cpu:
    <<: *node
    profiles: [cpu]
    image: kernelproof:cpu
    build:
      context: .
      args:
        EXTRAS: ""
    environment:
      <<: *environment
      KERNELPROOF_DEVICE: cpu

volumes:
  kernel-cache:
