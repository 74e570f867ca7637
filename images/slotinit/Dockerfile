FROM scratch
COPY slotinit /slotinit
ENTRYPOINT ["/slotinit"]
