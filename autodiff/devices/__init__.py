"""ad.devices"""
