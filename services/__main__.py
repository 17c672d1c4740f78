import argparse

import services

parser = argparse.ArgumentParser(description=services.__doc__)
parser.add_argument("action", choices=["start", "stop"])
getattr(services.Services(), parser.parse_args().action)()
