"""Model-written phrases for the help desk of an imaginary railway."""

FILLERS = {
    "city": (
        *("Paris", "Oslo", "Lisbon", "Vienna", "Dublin", "Madrid", "Zürich", "Kraków", "Malmö"),
        *("Ljubljana", "Besançon", "Aberystwyth", "San Sebastián", "Den Haag", "Thessaloniki"),
    ),
    "day": (
        *("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"),
        *("3 March", "14 July", "21 October"),
    ),
    "item": (
        *("suitcase", "umbrella", "laptop", "passport", "scarf", "camera", "rucksack", "ukulele"),
        *("snowboard", "pushchair", "violin case", "teddy bear", "thermos flask"),
    ),
}

# For each topic: an opening, its summary, and the desk's reply.
OPENINGS = {
    "booking": (
        ("Can I book a seat to {city} on {day}?", "Seat to {city} on {day}.", "Your seat to {city} is booked."),
        ("I need two tickets to {city}.", "Two tickets to {city}.", "Two tickets to {city} are on their way."),
        ("Please reserve a couchette to {city} for {day}.", "Couchette to {city} on {day}.", "Your couchette is reserved for {day}."),
        ("Any seats left for {day}?", "Seats wanted on {day}.", "Yes, there are seats on {day}."),
        ("How do I reserve a place for my {item} on the train to {city}?", "Place for one {item} to {city}.", "We have reserved a place for your {item}."),
        ("I would like to book a return trip to {city}, leaving on {day}.", "Return trip to {city} on {day}.", "Your trip to {city} is booked."),
    ),
    "delay": (
        ("The train to {city} is late again.", "Late train to {city}.", "Sorry, the train to {city} leaves soon."),
        ("Why was the {city} express delayed on {day}?", "{city} express delayed on {day}.", "A signal failed near {city}."),
        ("We have been stuck outside {city} for an hour.", "Stuck outside {city}.", "You will reach {city} shortly."),
        ("Still waiting in {city}!", "Waiting in {city}.", "The next train from {city} is close."),
        ("A delay on {day} made me miss my connection in {city}.", "Missed connection in {city}.", "Take any later train from {city}."),
        ("Will the sleeper to {city} be late on {day}?", "Sleeper to {city} may be late.", "We expect no delay on {day}."),
    ),
    "luggage": (
        ("I left my {item} on the train to {city}.", "Lost {item} on the way to {city}.", "Your {item} is waiting in {city}."),
        ("Has anyone found my {item}?", "Lost {item}.", "Yes, we have found your {item}."),
        ("My {item} went missing in {city} on {day}.", "Lost {item} in {city}.", "We are looking for your {item}."),
        ("I lost my {item} on {day}.", "Lost {item} on {day}.", "Your {item} was handed in on {day}."),
        ("Somebody took my {item} from the luggage rack near {city}.", "Missing {item} near {city}.", "We will search {city} for your {item}."),
        ("I forgot my {item} in the café at {city} station.", "Lost {item} at {city} station.", "The café has kept your {item}."),
    ),
    "refund": (
        ("I want a refund for my trip to {city}.", "Refund for {city} trip.", "Your trip to {city} is refunded."),
        ("You charged my card twice on {day}.", "Charged twice on {day}.", "We have refunded the charge from {day}."),
        ("Can I get my money back for the {city} ticket?", "Refund for {city} ticket.", "Yes, the {city} ticket is refundable."),
        ("Please reimburse my fare from {day}.", "Refund of fare from {day}.", "Your fare from {day} is refunded."),
        ("I was overcharged by €40 for taking my {item} to {city}.", "Overcharged for one {item}.", "The fee for your {item} is refunded."),
        ("Where is the refund that you promised me on {day}?", "Refund promised on {day}.", "The refund from {day} is on its way."),
    ),
}  # fmt: skip

# These fit any topic, so that a message's length says nothing about its class.
ASIDES = (
    "Thanks!",
    "Please help.",
    "Merci beaucoup!",
    "It is urgent 🙏",
    "What a week 😅",
    "I live in {city}.",
    "Please answer by {day}.",
    "Your app keeps crashing.",
    "Nobody answers the phone.",
    "I am travelling with my grandmother.",
    "The conductor told me to write to you.",
    "My fiancée thinks this is unbelievable.",
    "I already asked at the desk in {city}.",
    "Perhaps I am naïve, but I expected this to be straightforward.",
    "I have used your trains for eleven years and rarely had to write.",
)
GREETINGS = ("Hello.", "Hi!", "Good morning.", "Olá!", "Hi there.")
