"""The words by which paths, operations and fields tell a write from a read. Tables only."""

from __future__ import annotations

from scrapy_resilience.patterns import regex


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: Verbs that change something wherever they stand.
ACTIONS = _words(
    """
    add create insert upsert delete del remove destroy drop purge erase update modify edit edits
    put patch replace rename save saved set reset submit send resend upload import publish
    subscribe unsubscribe optin optout signup register enroll enrol invite join vote upvote downvote
    unlike unfollow cancel confirm approve reject activate deactivate enable disable revoke redeem
    purchase donate refund withdraw logout logoff signout reindex reboot restart toggle increment
    forgot append assign write deploy notify shorten
    ajouter supprimer envoyer enregistrer modifier commander reserver inscription desinscription
    deconnexion voter agregar anadir eliminar borrar enviar guardar crear comprar reservar votar
    suscribir suscribirse registrar adicionar excluir remover salvar criar cadastrar inscrever
    hinzufuegen hinzufugen loeschen loschen entfernen senden absenden speichern bestellen buchen
    abmelden registrieren abstimmen aggiungi elimina invia salva prenota iscriviti toevoegen
    verwijderen verzenden opslaan uitloggen dodaj usun wyslij zapisz wyloguj ekle sil gonder kaydet
    """
)
#: The same, run together with their object as in ``addtocart``.
JOINED_ACTION = regex(
    r"(?:add(?:to|item|new|product|cart|user|comment)|placeorder)[a-z]*"
    r"|(?:create|delete|remove|update|insert|submit|send|upload)(?!t?ed|er|ing)[a-z]{3,}"
)
#: Verbs that are as often nouns, so a sign of a read outweighs them.
LESSER_ACTIONS = _words(
    """
    like dislike follow rate buy pay bid charge transfer reserve checkout checkin claim accept
    decline verify reply flag block ban mark move clear change trigger favorite favourite bookmark
    rsvp sign share hold kick
    """
)
#: Things that a POST makes or changes, unless it shows that it looks them up.
SUBJECTS = _words(
    """
    order orders cart carts basket baskets wishlist waitlist mailinglist payment payments charges
    transfers transaction transactions invoice invoices donation donations bids book booking
    bookings reservation reservations appointment appointments schedule ticket tickets coupon
    post posting comment comments review reviews rating ratings votes poll likes feedback survey
    contact enquiry inquiry lead leads message messages mail email sms otp newsletter subscription
    subscriptions subscriber subscribers registration apply application submission submissions
    formresponse password account accounts user users profile settings config preferences alert
    alerts filters favorites favourites bookmarks jobs tasks hook hooks webhook webhooks
    doc bulk log track bag guestbook petition callback abuse paste notes todos answers
    panier commande commentaire carrito pedido pedidos contacto comentario reserva pago carrinho
    contato pagamento warenkorb bestellung kontakt kommentar buchung carrello ordine contatti
    winkelwagen bestelling koszyk zamowienie sepet siparis
    """
)
READS = _words(
    """
    get list find search msearch fetch query queries retrieve describe lookup load browse show
    count mget scroll filter results locate locator finder nearby nearest closest autocomplete
    suggest suggestions geocode scan
    buscar busca busqueda consulta consultar listar pesquisa pesquisar recherche rechercher suche
    suchen cerca ricerca zoek zoeken szukaj wyszukaj
    """
)
JOINED_READ = regex(r"(?:get|find(?!ing)|fetch|search)[a-z]{3,}|[a-z]{3,}(?:search|finder|locator)")
#: What follows one of these is what is read, as in ``getUpdateTime``.
GETTERS = _words("get fetch retrieve find load describe")
CONJUNCTIONS = _words("and or then")
SEARCHES = _words("search msearch")
#: Beside these, "search" is what is being changed.
NOT_SEARCHES = _words("alert alerts clear config history index log new settings track")
LOGINS = _words("login signin logon authenticate")
GUESTS = _words("guest anonymous")
SESSIONS = _words("token session auth authentication activate") | LOGINS
#: What a form's only button says, whatever the form does.
NEUTRAL_BUTTONS = _words("submit apply send enviar envoyer senden absenden invia")
#: Words that are often written as two, as in ``sign-up`` and ``LogOut``.
COMPOUNDS = _words(
    """
    login logon logout logoff signin signup signout optin optout checkin checkout wishlist waitlist
    mailinglist formresponse lookup placeorder
    """
)

# The names of fields, in lower case and without separators.

#: Fields whose value names what the server is to do.
OPERATIONS = _words(
    """
    action actionname act method methodname cmd command commandid op operation operationname task
    do func function fn mode route controller wcajax eventargument intent accion acao aktion
    """
)
BUTTON = regex(r"btn|button|^submit$|^commit$")
MESSAGE = regex(
    r"(?:your|contact|user|form|fields?)?"
    r"(?:message|msg|comments?|feedback|enquiry|inquiry|review|nachricht|kommentar|mensaje"
    r"|mensagem|comentario|commentaire|messaggio|bericht|wiadomosc)(?:text|body)?"
)
#: What is handed in: an order, a payment, a way to reach somebody, or something they wrote.
CONTRIBUTIONS = _words(
    """
    qty quantity amount cardnumber cvv cvc iban menge cantidad
    phone phonenumber telephone tel telefon telefono telefone
    reason answer note description
    """
)
#: Either of these alone may be a term to search for, but a heading comes with what it heads.
HEADINGS = _words("title subject")
TEXTS = _words("body content text")
#: Fields that page through results, if their value is a number.
PAGE_NUMBER = regex(
    r"(?:current|start)?page(?:d|no|nr|num|number|index|size)?|pagina|seite|offset|skip"
    r"|(?:items|hits|results|records)?perpage|max(?:results|records|items)|start(?:index|row)"
)
PAGE_MARK = regex(
    r"(?:next|start|page)?cursor|(?:next)?pagetoken|nexttoken|continuation(?:token)?|scrollid"
    r"|searchafter|pagination|paging|sortby|orderby"
)
#: Fields of a look-up. A write may have one or two of them as well.
CRITERIA = regex(
    r"q|query|keywords?|terms?|search\w*|filters?|where|facets?|fields|select|sort|order|limit"
    r"|first|after|take|top|rows|lat|latitude|lng|lon|long|longitude|radius|distance|bounds|bbox"
)
#: Fields that say nothing either way.
INCIDENTAL = _words("lang language locale country currency format size from")
#: Grants of OAuth that may be used any number of times.
REUSABLE_GRANTS = _words("client_credentials password") | GUESTS
SINGLE_USE = regex(
    r"(?:auth|authorization|device|verification|sms|mfa)?code|codeverifier|refresh(?:token)?"
    r"|t?otp|ticket|assertion|samlresponse"
)
