"""Objects and containers that lie in memory, where any number of names and links can reach them.

The trace keeps an object's attributes in variables until a container at run time is given it. It
then starts again, and makes all objects of that class here. Lists and dicts go by their sites.
"""
