# Shares out the disk that holds the file system labelled "data". It needs cgroup v2.
plugins:
  serve: [cpu, memory, disk]
  config:
    disk:
      disks:
        - name: data
          device: /dev/disk/by-label/data
          readBandwidth: 500Mi
          writeBandwidth: 200Mi
          readIOPS: 10000
          writeIOPS: 5000
