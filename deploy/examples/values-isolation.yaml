# Chart values that keep the host off exclusive CPUs, and let pods ask for any
# wake-up latency limit.
plugins:
  config:
    cpu:
      isolation:
        irqs: true
        systemSlices: true
        workqueues: true
        minWakeupLatency: 0us
