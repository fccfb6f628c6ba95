"""ad.parallel"""
