tag: "2"
buffers: 1GB
legacy: null
metrics: {enabled: true}
