"""The layers that several agents share: torsos, dense layers, critics and normalizers."""
